#include "passes/passes.hpp"

namespace syclone::passes {

ir::Graph optimize(const ir::Graph& graph, const Target& target, const Evaluator& evaluate) {
  ir::Graph result = fold_constants(expand_fused_ops(graph, target), evaluate);
  for (const auto pass :
       {recognise_gelu, fold_factor_scales, sink_transposes, fuse_epilogues, fuse_chains}) {
    result = pass(result);
  }
  return result;
}

}  // namespace syclone::passes
