// The gradients of layer and RMS norms, and the cross-entropy, on a GPU.
#include <map>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/norm_gradients.hpp"
#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/reduce/reducer.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/training/cross_entropy.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::gpu {
namespace {

using ops::NormGradient;

bool supports_norm_gradient(const NormGradient& /*op*/, const Fit& fit) {
  constexpr std::int64_t max_columns = std::int64_t{4} * max_group_size * octet;
  const ir::Dim& columns = fit.operands[0].shape.back();
  return ops::computes_in_float(fit.dtype) && !fit.target.sub_group_sizes.empty() &&
         columns.is_constant() && columns != 0 && columns.value() % octet == 0 &&
         columns.value() <= max_columns && fit.operands[2].shape == ir::Dims{columns};
}

/// Gives the partial sums, which hold nothing without `SumsColumns`.
template <int Runs, bool SumsColumns>
View launch_norm_runs(const NormGradient& op, Lowering& lowering, const View& result) {
  using Kernel = RowNormGradient<Runs, SumsColumns>;
  Emitter& emit = lowering.emitter();
  const Target& target = emit.target();
  const std::int32_t columns = to_int32(result.shape().back());
  Kernel outline{.rows = to_int32(result.layout.size() / columns),
                 .columns = columns,
                 .centres = op.centres,
                 .epsilon = op.epsilon};
  outline.team_size =
      round_up(ceil_div(columns, Runs * octet), std::ranges::max(target.sub_group_sizes));
  outline.teams = max_group_size / outline.team_size;
  const int rounds = ceil_div(outline.rows, outline.teams * Kernel::rows_at_once);
  const int most =
      std::max<int>(2 * target.compute_units, ceil_div<int>(rounds, ops::Reducer::max_chain));
  outline.groups = ceil_div(rounds, ceil_div(rounds, most));

  View partial = emit.allocate(DType::float32, {SumsColumns ? outline.groups : 0, 3, columns});
  const auto addend =
      lowering.operands().size() > 3 ? std::optional(ops::dense_input(lowering, 3)) : std::nullopt;
  emit.launch([=, input = ops::dense_input(lowering, 0), seed = ops::dense_input(lowering, 1),
               scale = ops::dense_input(lowering, 2, DType::float32)](Binder& bind) {
    Kernel kernel = outline;
    kernel.input = bind.read(input);
    kernel.seed = bind.read(seed);
    kernel.scale = bind.read(scale).as<float>();
    if (addend) kernel.addend = bind.read(*addend);
    kernel.output = bind.write(result);
    if (SumsColumns) kernel.partial = bind.write(partial).template as<float>();
    return kernel;
  });
  return partial;
}

template <bool SumsColumns>
View launch_norm_gradient(const NormGradient& op, Lowering& lowering, const View& result) {
  const std::int64_t runs = ceil_div<std::int64_t>(result.shape().back(), max_group_size * octet);
  return (runs == 1   ? launch_norm_runs<1, SumsColumns>
          : runs == 2 ? launch_norm_runs<2, SumsColumns>
                      : launch_norm_runs<4, SumsColumns>)(op, lowering, result);
}

View lower_norm_gradient(const NormGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  View result = emit.allocate(lowering.storage(), ir::to_extents(lowering.operands()[0].shape));
  lowering.give_item(NormGradient::of_input, result);
  constexpr std::array vectors{NormGradient::of_scale, NormGradient::of_bias,
                               NormGradient::input_sums};
  const bool has_rows = result.layout.size() > 0;
  if (std::ranges::none_of(vectors, [&](auto index) { return lowering.needs_item(index); })) {
    if (has_rows) launch_norm_gradient<false>(op, lowering, result);
    return result;
  }
  const std::int64_t columns = result.shape().back();
  const View sums =
      has_rows ? ops::launch_reduction(emit, {}, launch_norm_gradient<true>(op, lowering, result),
                                       {0}, DType::float32, DType::float32)
               : ops::zero(emit, DType::float32, {3, columns});
  for (std::int64_t offset = 0; const auto index : vectors) {
    lowering.give_item(index, sums.with({{columns}, {1}, sums.layout.offset + offset}));
    offset += columns;
  }
  return result;
}

/// The node that gives a `NormGradient` its first result, or else null.
const ir::Node* norm_gradient_under(const ir::Graph& graph, const ir::Node& node) {
  const auto* item = node.as<ir::Item>();
  const bool is_first = item != nullptr && item->index == NormGradient::of_input;
  return is_first && graph[node.inputs[0]].as<NormGradient>() != nullptr ? &graph[node.inputs[0]]
                                                                         : nullptr;
}

/// Takes in the gradient of a residual connection around the norm, and the sum for a bias before
/// it.
ir::Graph fuse_norm_gradients(const ir::Graph& graph, Precision /*precision*/) {
  const std::vector<int> uses = graph.use_counts();
  std::map<ir::NodeId, ir::NodeId> addends;  // By the gradient's node.
  std::map<ir::NodeId, ir::NodeId> sums;     // What each sum that was taken in now is.
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* op = graph[id].as<ops::Elementwise>();
    if (uses[id] == 0 || op == nullptr || op->fn != Fn::add) continue;
    for (const std::size_t side : {0, 1}) {
      const ir::NodeId own = graph[id].inputs[side];
      const ir::NodeId other = graph[id].inputs[1 - side];
      const ir::Node* gradient = norm_gradient_under(graph, graph[own]);
      if (gradient == nullptr || gradient->inputs.size() > 3 || uses[own] != 1 ||
          other >= graph[own].inputs[0] || graph[other].type != graph[own].type)
        continue;
      addends[graph[own].inputs[0]] = other;
      sums[id] = own;
    }
  }
  return passes::rewrite(graph, [&](const passes::Site& site) -> ir::Value {
    if (const auto sum = sums.find(site.id()); sum != sums.end()) return site.image(sum->second);
    if (const auto addend = addends.find(site.id()); addend != addends.end()) {
      ir::Values operands = site.operands();
      operands.push_back(site.image(addend->second));
      return operands[0].graph().add(site.node().op, operands);
    }
    if (!ops::sums_rows(site.node())) return {};
    const ir::Value x = site.operands()[0];
    if (norm_gradient_under(x.graph(), x.node()) == nullptr) return {};
    return ops::raise_rank(results_of(x.input(0))[NormGradient::input_sums], x.rank());
  });
}

View lower_cross_entropy(const ops::CrossEntropy& /*op*/, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View logits = ops::dense_input(lowering, 0);
  const std::int32_t rows = to_int32(logits.shape()[0]);
  const std::int32_t columns = to_int32(logits.shape()[1]);
  std::array<View, 3> results;
  for (std::size_t index = 0; View& result : results)
    lowering.give_item(index++, result = emit.allocate(DType::float32, {rows, 1}));
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    emit.launch([=, classes = ops::dense_input(lowering, 1, DType::float32)](Binder& bind) {
      const auto at = [&](std::size_t index) {
        return bind.write(results[index]).template as<float>();
      };
      return Kernel{
          bind.read(logits), bind.read(classes).as<float>(), {at(0), at(1), at(2)}, rows, columns};
    });
  };
  if (rows > 0)
    columns % octet == 0 ? launch(KernelList<CrossEntropy<octet>>{})
                         : launch(KernelList<CrossEntropy<1>>{});
  return results.front();
}

[[maybe_unused]] const bool has_row_gradients =
    add_lowering(kernels, lower_norm_gradient, supports_norm_gradient) &&
    add_lowering(kernels, lower_cross_entropy) &&
    passes::add_pass(kernels, passes::Slot::before_epilogues, fuse_norm_gradients);

}  // namespace
}  // namespace syclone::gpu
