// Passes that replace one node at a time with something that means the same.
#include <algorithm>

#include "ops/elementwise.hpp"
#include "ops/view.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

ir::Graph expand_fused_ops(const ir::Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Site& site) {
    const auto* fused = site.node().as<ir::FusedOp>();
    const bool expands = fused != nullptr && !fused->has_kernel(target, site.node().type.dtype);
    return expands ? fused->expand(site.operands()) : Value();
  });
}

ir::Graph postpone_expansions(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    std::vector<Value> operands = site.operands();
    const auto is_number = [](Value value) { return value.rank() == 0; };
    const auto expanded = std::ranges::find_if_not(operands, is_number);
    if (site.node().as<ops::Elementwise>() == nullptr || expanded == operands.end() || !ops::is_expansion(expanded->node()) ||
        !std::all_of(expanded + 1, operands.end(), is_number))
      return {};
    const Value shape = expanded->input(1);
    *expanded = expanded->input(0);
    return ops::expand(shape.graph().add(site.node().op, operands), shape);
  });
}

ir::Graph fold_constants(const ir::Graph& graph, const Evaluator& evaluate) {
  return rewrite(graph, [&](const Site& site) {
    const Value value = site.keep();
    const bool folds = value.node().stage == ir::Stage::constant &&
                       value.as<ir::Leaf>() == nullptr && all_constant(value.shape()) &&
                       product(value.shape()).value() <= ir::max_tracked_elements;
    return folds ? value.graph().constant(evaluate(value)) : value;
  });
}

}  // namespace syclone::passes
