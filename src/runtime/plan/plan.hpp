// A plan: the launches for one set of input shapes, and where their buffers lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "device/lowering.hpp"
#include "runtime/settings.hpp"

namespace syclone::runtime {

/// Elements in device memory that outlives a run.
struct Resident {
  std::shared_ptr<void> memory;
  DType dtype = DType::float32;
  Layout layout;
};

/// The addresses that a plan leaves open.
struct Addresses {
  std::vector<std::byte*> arena;  ///< Its blocks.
  std::int32_t* fault_flag = nullptr;
  std::uint64_t* draw_counter = nullptr;
  std::int32_t* arrival_counters = nullptr;
  std::vector<void*> ports;  ///< Of inputs and outputs. Aligned to `vector_bytes`.
};

/// Memory for `Binder::arrival_counters`.
std::shared_ptr<void> allocate_arrival_counters(Device& device, Queue& queue);

/// Immutable, and shared by all runs with its shapes.
struct Plan {
  struct Buffer {
    enum class Location : std::uint8_t { arena, resident, port };

    Location location = Location::arena;
    std::size_t position = 0;  ///< The offset in the arena, or the port's number.
    std::size_t bytes = 0;
    std::shared_ptr<void> memory{};
  };

  struct Output {
    std::size_t port;
    DType dtype;
    Shape shape;
  };

  /// The node that some steps come from, and the choice that it made.
  struct Origin {
    std::string name;
    std::string problem{};
    MethodNames methods{};
    std::size_t method = 0;
  };

  struct Use {
    BufferId buffer;
    bool writes;
  };

  struct Step {
    LaunchMaker make;
    Work work;
    std::shared_ptr<const Origin> origin;
    std::vector<Use> uses;
    bool signals;                                      ///< It touches the fault flag or a counter.
    std::function<void(Binder&, Queue&)> procedure{};  ///< If set, it runs in place of the launch.
  };

  [[nodiscard]] std::byte* address(BufferId id, const Addresses& addresses) const;
  [[nodiscard]] Launch bind(std::size_t step, const Addresses& addresses) const;
  [[nodiscard]] std::vector<Launch> bind(const Addresses& addresses) const;
  [[nodiscard]] std::vector<std::string> kernel_names() const;

  /// Runs the steps from `first` on that `launches` were bound for.
  void submit(Queue& queue, std::span<const Launch> launches, const Addresses& addresses,
              std::size_t first = 0) const;

  /// Runs it in memory that lasts only that long, and waits.
  void run_once(Device& device, Queue& queue, std::vector<void*> ports = {}) const;

  [[nodiscard]] std::size_t arena_bytes() const { return arena_ends.back(); }
  [[nodiscard]] std::size_t block_bytes(std::size_t block) const {
    return arena_ends[block] - (block == 0 ? 0 : arena_ends[block - 1]);
  }

  /// Lacks only the time.
  [[nodiscard]] KernelRecord describe(std::size_t step) const;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<std::vector<std::size_t>> steps_of_port;
  std::vector<Output> outputs;
  std::vector<std::string> faults;         ///< Fault number `n` has the message `faults[n - 1]`.
  std::vector<std::size_t> arena_ends{0};  ///< The offset at which each of its blocks ends.
  bool counts_arrivals = false;
  bool is_host_driven = false;  ///< Some step has a procedure, so it cannot be recorded.
};

class PlanBuilder final : public Emitter {
 public:
  PlanBuilder(Device& device, Queue& queue, const Target& target, const Methods* methods = nullptr)
      : device_(device), queue_(queue), target_(target), methods_(methods) {}

  [[nodiscard]] const Target& target() const override { return target_; }
  View allocate(DType dtype, const Extents& shape) override;
  View constant(const Tensor& tensor) override;
  View shared_constant(const Tensor& tensor) override;
  void drive_from_host(const std::vector<View>& views,
                       const std::function<Procedure()>& prepare) override;
  std::int32_t fault(const std::string& message) override;

  /// A `constant` of a few elements that each run writes, so that planning need not call the
  /// device.
  View literal(const Tensor& tensor);

  /// Names the node that later launches and faults come from. The name must outlive the builder.
  void set_origin(std::string_view name);

  View resident(const Resident& value);
  [[nodiscard]] bool is_empty() const { return plan_.steps.empty(); }

  /// These two take the next port.
  View add_input(DType dtype, const Layout& layout);
  void add_output(const View& view, DType dtype);

  /// Places the buffers. This ends the builder's use.
  Plan finish();

  /// Runs the launches at once and keeps `result`. This ends the builder's use.
  Resident compute(const View& result);

 private:
  std::size_t choose_by_name(std::string problem, MethodNames methods) override;
  void append(LaunchMaker make, const Work& work) override;
  Plan::Origin& origin();
  View add_buffer(Plan::Buffer buffer, DType dtype, const Layout& layout);
  std::size_t add_port();

  Device& device_;
  Queue& queue_;
  Target target_;
  const Methods* methods_;
  Plan plan_;
  std::string_view origin_name_;
  std::shared_ptr<Plan::Origin> origin_;  ///< Made when it is first needed.
};

}  // namespace syclone::runtime
