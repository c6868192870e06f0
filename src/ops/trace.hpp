// Turns the instructions of a program into a graph of primitive ops. Functions, sequences, and
// branches whose condition is known leave no trace. For what only a run can tell, it throws
// `Undecided`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/program.hpp"

namespace syclone::ops {

class Body;

class Tracer {
 public:
  /// What becomes of a loop, or of a branch whose condition is not known.
  enum class ControlFlow : std::uint8_t {
    undecided,  ///< The runtime will drive it.
    as_ops,     ///< It becomes an op that holds graphs, as gradients and `vmap` need.
  };

  explicit Tracer(ir::Graph& graph, ControlFlow control_flow = ControlFlow::undecided)
      : graph_(graph), control_flow_(control_flow) {}

  /// Asked for the condition of a branch that is not known, it may settle it.
  std::function<std::optional<bool>(ir::Value condition)> assume;

  /// Gives the block's outputs.
  std::vector<ir::Traced> trace(const ir::Block& block, std::vector<ir::Traced> arguments);

  /// Gives at least as many results as the instruction has outputs.
  std::vector<ir::Traced> trace(const ir::Instruction& instruction,
                                std::vector<ir::Traced> operands);

 private:
  using List = std::vector<ir::Traced>;

  List apply(const ir::Apply& action, List operands);
  List apply(const ir::Invoke& action, List operands);
  List apply(const ir::If& action, List operands);
  List apply(const ir::Loop& action, List operands);
  List apply(const ir::Container& action, List operands);

  /// Traces `block` into the graph of a control-flow op. `captured` are values of this graph.
  ir::Values trace_body(const ir::Block& block, Body& body, List arguments,
                        std::span<const ir::Traced> captured);
  void require_control_flow() const;

  ir::Graph& graph_;
  ControlFlow control_flow_;
  int depth_ = 0;
  int instructions_ = 0;  ///< How many were traced. Functions can multiply them.
};

}  // namespace syclone::ops
