// A plan: the launches for one set of input shapes, and where their buffers lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graph/lowering.hpp"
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
  std::byte* arena = nullptr;
  std::int32_t* fault_flag = nullptr;
  std::uint64_t* draw_counter = nullptr;
  std::vector<void*> ports;  ///< Of inputs and outputs. Aligned to `vector_bytes`.
};

/// Immutable, and shared by all runs with its shapes.
struct Plan {
  struct Buffer {
    enum class Home : std::uint8_t { arena, resident, port };

    Home home = Home::arena;
    std::size_t position = 0;  ///< The offset in the arena, or the port's number.
    std::size_t bytes = 0;
    std::shared_ptr<void> memory{};
  };

  /// A dense result.
  struct Output {
    std::size_t port;
    DType dtype;
    Shape shape;
  };

  /// The node that some steps come from, and the choice that it made.
  struct Origin {
    std::string name;
    std::string problem{};
    ir::MethodNames methods{};
    std::size_t method = 0;
  };

  struct Step {
    ir::LaunchMaker make;
    ir::Work work;
    std::size_t origin;
  };

  [[nodiscard]] Launch bind(std::size_t step, const Addresses& addresses) const;
  [[nodiscard]] std::vector<Launch> bind(const Addresses& addresses) const;
  [[nodiscard]] std::vector<std::string> kernel_names() const;

  /// Steps that share no memory, or only read it, can run at once.
  [[nodiscard]] Precedence find_order() const;

  /// Lacks only the time.
  [[nodiscard]] KernelRecord describe(std::size_t step) const;

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Origin> origins{1};
  std::vector<std::vector<std::size_t>> steps_of_port;
  std::vector<Output> outputs;
  std::vector<std::string> faults;  ///< Fault number `n` has the message `faults[n - 1]`.
  std::size_t arena_bytes = 0;
};

class PlanBuilder final : public ir::Emitter {
 public:
  PlanBuilder(Device& device, Queue& queue, const Target& target, const Methods* methods = nullptr)
      : device_(device), queue_(queue), target_(target), methods_(methods) {}

  [[nodiscard]] const Target& target() const override { return target_; }
  ir::View allocate(DType dtype, const Extents& shape) override;
  ir::View constant(const Tensor& tensor) override;
  std::int32_t fault(const std::string& message) override;

  /// Names the node that later launches and faults come from.
  void set_origin(const std::string& name);

  ir::View resident(const Resident& value);
  [[nodiscard]] bool is_empty() const { return plan_.steps.empty(); }

  /// These two take the next port.
  ir::View add_input(DType dtype, const Layout& layout);
  void add_output(const ir::View& view, DType dtype);

  /// Places the buffers. This ends the builder's use.
  Plan finish();

  /// Runs the launches at once and keeps `result`. This ends the builder's use.
  Resident compute(const ir::View& result);

 private:
  std::size_t choose_by_name(std::string problem, ir::MethodNames methods) override;
  void append(ir::LaunchMaker make, const ir::Work& work) override {
    plan_.steps.push_back({std::move(make), work, plan_.origins.size() - 1});
  }
  ir::View add_buffer(Plan::Buffer buffer, DType dtype, const Layout& layout);
  std::size_t add_port();

  Device& device_;
  Queue& queue_;
  Target target_;
  const Methods* methods_;
  Plan plan_;
};

}  // namespace syclone::runtime
