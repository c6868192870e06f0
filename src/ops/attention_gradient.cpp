// Attention's twin and its gradient. The backward pass makes the weights again, and keeps none.
#include "kernels/cpu/attention.hpp"
#include "ops/build.hpp"
#include "ops/fused_attention.hpp"
#include "ops/map.hpp"
#include "ops/matmul.hpp"
#include "ops/normalize.hpp"

namespace syclone::ops {
namespace {

using ir::View;

/// The softmax of the scores.
Value weigh(const Attention& op, std::span<const Value> operands) {
  Value scores = ir::make<MatMul>({operands[0], operands[1]}, Tail{.scale = op.scoring.scale});
  const auto add_bias = [&] { scores = scores + operands[3]; };
  if (op.has_bias && !op.scoring.fills_first) add_bias();
  if (op.has_mask)
    scores = select(operands[op.has_bias ? 4 : 3], scores, like(scores, op.scoring.filler));
  if (op.has_bias && op.scoring.fills_first) add_bias();
  
  const Value weights = ir::make<Normalize>({scores}, Normalize::Kind::softmax, 0);
  return op.scoring.zeroes_nan ? keep_if(equal(weights, weights), weights) : weights;
}

/// Operands: attention's, and the seed. It gives the gradients of q, of k transposed, of v and of the
/// scores, all with the whole batch shape. Only the twin has the last.
struct AttentionGradient final : ir::FusedOp {
  AttentionGradient(const Attention& forward, bool gives_scores)
      : forward(forward), gives_scores(gives_scores) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& seed = operands[operands.size() - 1];
    const auto matrices = [&](const ir::Dim& rows, const ir::Dim& columns) {
      ir::Dims shape = seed.shape;
      shape.end()[-2] = rows;
      shape.back() = columns;
      return ir::Type{seed.dtype, shape};
    };
    const ir::Dim& queries = seed.shape.end()[-2];
    const ir::Dim& keys = operands[2].shape.end()[-2];
    const ir::Dim& depth = operands[0].shape.back();
    return {.dtype = seed.dtype, .items = {matrices(queries, depth), matrices(keys, depth),
                      matrices(keys, seed.shape.back()), matrices(queries, keys)}};
  }

  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    return fit.target.kernels == KernelFamily::cpu && !gives_scores && forward.has_kernel(fit);
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value seed = operands.back();
    const Value weights = weigh(forward, operands);
    const Value of_weights = matmul(seed, swap_last(operands[2]));
    const Value whole = ops::expand(weights, shape_of(of_weights));
    Value of_scores = softmax_gradient(whole.shape() == weights.shape() ? weights : whole, of_weights);
    const Value of_bias = of_scores;
    if (forward.has_mask) of_scores = keep_if(operands.end()[-2], of_scores);
    const auto scaled = [&](Value a, Value b) {
      return ir::make<MatMul>({a, b}, Tail{.scale = forward.scoring.scale});
    };
    // A bias or a mask may have given the scores more rows than q has.
    const Value q = ops::expand(operands[0], list_of(seed.graph(), {extent(seed, -2), 1}));
    return ir::make<ir::Tuple>({scaled(of_scores, swap_last(operands[1])),
                                scaled(swap_last(of_scores), q.shape() == operands[0].shape() ? operands[0] : q),
                                matmul(swap_last(weights), seed),
                                forward.scoring.fills_first ? of_bias : of_scores});
  }

  View lower(ir::Lowering& lowering) const override {
    ir::Emitter& emit = lowering.emitter();
    const std::size_t seed_operand = lowering.operands().size() - 1;
    const Extents shape = ir::to_extents(lowering.operands()[seed_operand].shape);
    std::array<View, 3> results;
    for (std::size_t index = 0; index < results.size(); ++index) {
      results[index] = allocate_by_query(emit, DType::float32, ir::to_extents(lowering.type().items[index].shape));
      lowering.give_item(index, results[index]);
    }
    if (element_count(shape) == 0 || results[1].layout.size() == 0) {
      for (const View& result : results) copy(emit, zero(emit, DType::float32), result);
      return results[0];
    }
    const PendingAttention problem(lowering, forward, shape);
    View seed = lowering.input(seed_operand);
    if (seed.dtype != DType::float32 || seed.layout.strides.back() != 1)
      seed = make_dense(emit, seed, DType::float32);
    const cpu::AttentionGradient outline{problem.outline, emit.target().compute_units};
    const View memory = emit.allocate(DType::float32, {outline.tasks(), outline.task_floats()});
    const AttentionProblem& p = problem.outline;
    emit.launch(
        [=](ir::Binder& bind) {
          const auto matrices = [](const View& view, const void* data) {
            return AttentionProblem::Matrices{{data}, Indexer(view.layout.axes(0, view.layout.rank() - 2)),
                                              to_int32(view.layout.strides.end()[-2])};
          };
          cpu::AttentionGradient kernel{problem(bind), outline.threads, matrices(seed, bind.read(seed).data)};
          for (std::size_t index = 0; index < results.size(); ++index)
            kernel.results.at(index) = matrices(results.at(index), bind.write(results.at(index)).data);
          kernel.memory = bind.write(memory).as<float>();
          return kernel;
        },
        {2.0 * p.batches * p.queries * p.keys * (3 * p.depth + 2 * p.value_depth)});
    return results[0];
  }

  Attention forward;
  bool gives_scores;
};

}  // namespace

Value Attention::expand(std::span<const Value> operands) const {
  return matmul(weigh(*this, operands), operands[2]);
}

Values Attention::gradients(const Pullback& p) const {
  Values operands = p.result.inputs();
  operands.push_back(p.seed());
  const bool wants_bias = has_bias && p.wanted[3];
  Values found = results_of(ir::make<AttentionGradient>(operands, *this, wants_bias));
  found[1] = swap_last(found[1]);
  found.resize(wants_bias ? 4 : 3);
  for (std::size_t index = 0; index < found.size(); ++index)
    found[index] = sum_like(found[index], operands[index]);
  return found;
}

}  // namespace syclone::ops
