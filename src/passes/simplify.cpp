// Passes that replace one node at a time with something that means the same.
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
