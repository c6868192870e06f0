#include "passes/passes.hpp"

#include "device/registry.hpp"

namespace syclone::passes {

ir::Graph prepare_to_differentiate(const ir::Graph& model, const Evaluator& evaluate) {
  // The host has the most fused ops. Another device will expand those that it lacks.
  const Target target = host_target();
  ir::Graph graph = simplify_views(merge_repeated_functions(fold_constants(model, evaluate)));
  graph = fold_factor_scales(refine_centring(recognise_functions(graph, target)));
  return sink_transposes(recognise_attention(graph, target, Precision::fp32));
}

ir::Graph optimize(const ir::Graph& model, const Target& target, Precision precision,
                   const Evaluator& evaluate) {
  const bool is_cpu = target.kernels == KernelFamily::cpu;
  ir::Graph graph = fold_constants(expand_fused_ops(model, target, precision), evaluate);
  graph = simplify_views(merge_repeated_functions(graph));
  graph = refine_centring(recognise_functions(graph, target));
  graph = fold_factor_scales(graph);
  graph = recognise_attention(graph, target, precision);
  graph = sink_transposes(graph);
  if (is_cpu) graph = recognise_integer_products(graph);
  graph = fuse_epilogues(graph, target);
  if (is_cpu) graph = group_separable_convolutions(fuse_quantizing(graph));
  if (target.kernels == KernelFamily::gpu) graph = merge_sibling_products(graph);
  return fuse_chains(widen_statistics(graph));
}

}  // namespace syclone::passes
