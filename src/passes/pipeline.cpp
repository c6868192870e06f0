#include "passes/passes.hpp"

#include "device/hook.hpp"
#include "device/registry.hpp"

namespace syclone::passes {
namespace {

struct AddedPass {
  Slot slot;
  Pass run;
};

constinit PerKernelSet<AddedPass> added_passes;

void run_added_passes(ir::Graph& graph, const Target& target, Precision precision, Slot slot) {
  added_passes.first(target, [&](const AddedPass& pass) {
    if (pass.slot == slot) graph = pass.run(graph, precision);
    return false;  // So that the search visits them all.
  });
}

}  // namespace

bool add_pass(const KernelSet& set, Slot slot, Pass pass) {
  added_passes.add(set, {slot, pass});
  return true;
}

ir::Graph recognise_layers(const ir::Graph& model, const Evaluator& evaluate) {
  // The host has the most fused ops. Another device will expand those that it lacks.
  const Target target = host_target();
  ir::Graph graph = simplify_views(merge_repeated_functions(fold_constants(model, evaluate)));
  graph = fold_factor_scales(refine_centring(recognise_functions(graph, target)));
  return recognise_attention(graph, target, Precision::fp32);
}

ir::Graph prepare_to_differentiate(const ir::Graph& model, const Evaluator& evaluate) {
  return sink_transposes(recognise_layers(model, evaluate));
}

ir::Graph optimize(const ir::Graph& model, const Target& target, Precision precision,
                   const Evaluator& evaluate) {
  ir::Graph graph = expand_fused_ops(recognise_block_products(model), target, precision);
  graph = recognise_group_norms(graph, target);
  graph = simplify_views(merge_repeated_functions(fold_constants(graph, evaluate)));
  graph = refine_centring(recognise_functions(graph, target));
  graph = fold_factor_scales(graph);
  graph = recognise_attention(graph, target, precision);
  graph = sink_transposes(graph);
  run_added_passes(graph, target, precision, Slot::before_epilogues);
  if (target.is_tuned()) graph = spread_few_outputs(graph);
  graph = fuse_epilogues(graph, target);
  run_added_passes(graph, target, precision, Slot::after_epilogues);
  graph = pool_first(graph);
  return fuse_chains(widen_statistics(fuse_projections(graph, target, precision)));
}

}  // namespace syclone::passes
