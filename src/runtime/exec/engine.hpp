// A graph on a device: its plans, and the contexts that run them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/fork.hpp"

#include "runtime/exec/context.hpp"
#include "runtime/plan/planner.hpp"

namespace syclone::runtime {

/// Any number of threads may call it at once.
class Engine {
 public:
  /// Gives the dense tensor that receives the output at an index among those asked for.
  using Destination = std::function<Tensor(std::size_t index, const Plan::Output&)>;

  /// Its contexts are numbered from `first_serial` on, which decides their random numbers. See
  /// `Planner` for `effects`.
  Engine(const ir::Graph& model, Device& device, const Settings& settings,
         std::uint32_t first_serial = 0, std::vector<std::size_t> effects = {})
      : device_(device),
        id_(device.info().id),
        threads_(settings.threads),
        output_count_(model.outputs().size()),
        planner_(model, device, settings, std::move(effects)),
        next_serial_(first_serial) {}

  /// `inputs` lie on the host or the device. `outputs` are positions among the graph's.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const std::vector<std::size_t>& outputs,
                          const Destination& destination, const Ordering& ordering = {});

  /// Gives all outputs, as new tensors on the device.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// Plans as much of a run as shapes alone decide. Null if that is nothing.
  std::shared_ptr<const Plan> plan_for(const std::vector<Shape>& shapes);

  /// The same, and allocates the memory for it.
  std::shared_ptr<const Plan> prepare(const std::vector<Shape>& shapes);

  /// A new tensor on the device.
  [[nodiscard]] Tensor allocate(const Plan::Output& output) const;

  void set_weight(const std::string& name, const ir::StoredTensor& value);

 private:
  struct CachedPlan {
    Planned planned;
    std::uint64_t last_use;
  };

  [[nodiscard]] std::vector<std::size_t> all_outputs() const;

  std::optional<Planned> find_plan(const PlanKey& key);
  Planned plan(const PlanKey& key);

  /// Calls `action` with a context that no other thread uses meanwhile.
  void with_context(const std::function<void(Context&)>& action);

  Device& device_;
  DeviceId id_;
  int threads_;
  std::size_t output_count_;

  Mutex planning_;  // Taken before `mutex_`, so planning does not hold up other runs.
  Planner planner_;

  Mutex mutex_;
  std::map<PlanKey, CachedPlan> plans_;
  std::uint64_t clock_ = 0;
  std::uint32_t next_serial_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace syclone::runtime
