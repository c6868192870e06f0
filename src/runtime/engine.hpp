// A model on a device: its plans, and the contexts that run them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/context.hpp"
#include "runtime/planner.hpp"

namespace syclone::runtime {

/// Any number of threads may call it at once.
class Engine {
 public:
  Engine(const ir::Graph& model, Device& device, int threads, Precision precision)
      : device_(device), threads_(threads), planner_(model, device, threads, precision) {}

  [[nodiscard]] bool decides_shapes(std::size_t input) const {
    return planner_.decides_shapes(input);
  }

  std::shared_ptr<const Plan> plan(const PlanKey& key);

  /// Calls `action` with a context that no other thread uses meanwhile.
  void with_context(const std::function<void(Context&)>& action);

  void set_weight(const std::string& name, const Tensor& value);

 private:
  struct CachedPlan {
    std::shared_ptr<const Plan> plan;
    std::uint64_t last_use;
  };

  std::shared_ptr<const Plan> find_plan(const PlanKey& key);

  Device& device_;
  int threads_;

  std::mutex planning_;  // Taken before `mutex_`, so planning does not hold up other runs.
  Planner planner_;

  std::mutex mutex_;
  std::map<PlanKey, CachedPlan> plans_;
  std::uint64_t clock_ = 0;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace syclone::runtime
