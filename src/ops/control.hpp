// Branches and loops as ops, so that they can be differentiated and mapped. They have no kernels:
// `outline` turns a graph that holds one into a program, which the runtime drives from the host.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "ir/gradient.hpp"

namespace syclone::ops {

/// The graph within an op, while it is built. Its inputs are its arguments, and then what it has
/// captured.
class Body {
 public:
  explicit Body(const ir::Graph& outer) { graph_->set_origin(outer.origin()); }

  [[nodiscard]] ir::Graph& graph() const { return *graph_; }
  ir::Value argument(DType dtype, const ir::Dims& shape);

  /// A value of the outer graph, as the body sees it.
  ir::Value capture(ir::Value outer);
  [[nodiscard]] const ir::Values& captured() const { return captured_; }

  std::shared_ptr<const ir::Graph> finish(const ir::Values& outputs);

 private:
  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  ir::Values captured_;
  std::map<ir::NodeId, ir::Value> images_;
};

/// Operands: a bool scalar, what `then` captures, and what `otherwise` does.
struct Branch final : ir::Op {
  Branch(std::shared_ptr<const ir::Graph> then, std::shared_ptr<const ir::Graph> otherwise)
      : then(std::move(then)), otherwise(std::move(otherwise)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] bool is_control_flow() const override { return true; }
  [[nodiscard]] bool is_random() const override {
    return then->needs(&Op::is_random) || otherwise->needs(&Op::is_random);
  }

  std::shared_ptr<const ir::Graph> then;
  std::shared_ptr<const ir::Graph> otherwise;
};

/// `build(body, holds)` gives the results for where the condition holds, or does not.
ir::Values branch(ir::Value condition, const std::function<ir::Values(Body&, bool)>& build);

/// Operands: the count, the carried values, those that are scanned along their first axis, and the
/// captured ones. The body gives the next carried values, and then those that are stacked.
struct Loop final : ir::Op {
  Loop(std::shared_ptr<const ir::Graph> body, std::size_t carried, std::size_t scanned,
       bool stops_early)
      : body(std::move(body)), carried(carried), scanned(scanned), stops_early(stops_early) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] bool is_control_flow() const override { return true; }
  [[nodiscard]] bool is_random() const override { return body->needs(&Op::is_random); }

  std::shared_ptr<const ir::Graph> body;
  std::size_t carried;
  std::size_t scanned;
  bool stops_early;  ///< Once the first carried value, a bool, is false.
};

struct LoopOperands {
  ir::Value count;
  ir::Values carried;
  ir::Values scanned{};
  bool stops_early = false;
};

/// `build(body, arguments)` is given the carried values, and then a slice of each scanned one.
ir::Values loop(const LoopOperands& operands,
                const std::function<ir::Values(Body&, const ir::Values&)>& build);

}  // namespace syclone::ops
