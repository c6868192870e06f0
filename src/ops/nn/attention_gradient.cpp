// Attention's twin and its gradient. The backward pass makes the weights again, and keeps none.
#include <limits>

#include "backends/cpu/nn/attention.hpp"
#include "backends/gpu/training.hpp"
#include "ops/build.hpp"
#include "ops/nn/attention.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/normalize.hpp"
#include "backends/gpu/lowerings/staging.hpp"

namespace syclone::ops {
namespace {


/// Whether each query sees a key, by the bias and the mask. Null if the op need not know.
Value seeing_rows(const Attention& op, std::span<const Value> operands) {
  if (op.scoring.zeroes != Scoring::Zeroes::masked_rows) return {};
  const Value bias = op.has_bias ? operands[3] : like(operands[0], 0);
  return is_any_visible(
      op.has_mask ? select(operands[op.has_bias ? 4 : 3], bias, like(bias, op.scoring.filler))
                  : bias);
}

Value where_seeing(Value sees, Value x) { return sees ? keep_if(sees, x) : x; }

/// The softmax of the scores, in the type of the bias if there is one. Where `sees` is false the
/// bias and the filler are zero, so that those rows stay finite until the caller zeroes them.
Value weigh(const Attention& op, std::span<const Value> operands, Value sees) {
  Value scores = ir::make<MatMul>({operands[0], operands[1]}, EpilogueSpec{.scale = op.scoring.scale});
  const auto add_bias = [&] {
    scores = cast(scores, operands[3].dtype()) + where_seeing(sees, operands[3]);
  };
  if (op.has_bias && !op.scoring.fills_first) add_bias();
  if (op.has_mask) {
    const Value filler = like(scores, op.scoring.filler);
    scores = select(operands[op.has_bias ? 4 : 3], scores, where_seeing(sees, filler));
  }
  if (op.has_bias && op.scoring.fills_first) add_bias();

  const Value weights = ir::make<Normalize>({scores}, Normalize::Kind::softmax, 0);
  return op.scoring.zeroes == Scoring::Zeroes::nan_rows ? keep_if(equal(weights, weights), weights)
                                                        : weights;
}

struct PendingGradient {
  /// Binds the results from `first` up to `last`.
  AttentionGradientProblem operator()(Binder& bind, std::size_t first, std::size_t last) const {
    const auto matrices = [](const View& view, const void* data) {
      return AttentionProblem::Matrices{{data},
                                        Indexer(view.layout.axes(0, view.layout.rank() - 2)),
                                        to_int32(view.layout.strides.end()[-2])};
    };
    AttentionGradientProblem problem{forward(bind), matrices(seed, bind.read(seed).data), {}};
    for (std::size_t index = first; index < last; ++index)
      problem.results.at(index) = matrices(results.at(index), bind.write(results.at(index)).data);
    return problem;
  }

  /// Of so many products over the depth of q, and of v.
  [[nodiscard]] Work work(int with_keys, int with_values) const {
    const AttentionProblem& p = forward.outline;
    return {2.0 * p.batches * p.queries * p.keys *
            (with_keys * p.depth + with_values * p.value_depth)};
  }

  PendingAttention forward;
  View seed;
  std::array<View, 3> results;
};

void launch_on_cpu(Emitter& emit, const PendingGradient& pending) {
  const cpu::AttentionGradient outline{pending.forward.outline, emit.target().compute_units};
  const View memory = emit.allocate(DType::float32, {outline.tasks(), outline.task_floats()});
  emit.launch(
      [=](Binder& bind) {
        const auto [forward, seed, results] = pending(bind, 0, 3);
        return cpu::AttentionGradient{forward, outline.threads, seed, results,
                                      bind.write(memory).as<float>()};
      },
      pending.work(3, 2));
}

template <class T>
void launch_on_gpu(Emitter& emit, const PendingGradient& pending) {
  using gpu::RowSummary;
  const AttentionProblem& p = pending.forward.outline;
  const View summaries =
      emit.allocate(DType::float32, {p.batches, p.queries, sizeof(RowSummary) / sizeof(float)});
  const auto launch = [&]<int Panels>() {
    emit.launch(
        [=](Binder& bind) {
          return gpu::AttentionGradient<T, Panels, false>{pending(bind, 0, 1),
                                                          bind.write(summaries).as<RowSummary>()};
        },
        pending.work(2, 1));
    emit.launch(
        [=](Binder& bind) {
          return gpu::AttentionGradient<T, Panels, true>{
              pending(bind, 1, 3), const_cast<RowSummary*>(bind.read(summaries).as<RowSummary>())};
        },
        pending.work(1, 1));
  };
  std::max(p.depth, p.value_depth) <= gpu::AttentionSchedule::panel_width
      ? launch.template operator()<1>()
      : launch.template operator()<2>();
}

/// Operands: attention's, and the seed. It gives the gradients of q, of k transposed, of v and of
/// the scores, all with the whole batch shape. Only the twin has the last.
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
    return {.dtype = seed.dtype,
            .items = {matrices(queries, depth), matrices(keys, depth),
                      matrices(keys, seed.shape.back()), matrices(queries, keys)}};
  }

  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    const bool has_tensor_cores = fit.target.tensor_cores && is_half(fit.factor_type);
    return (fit.target.kernels == KernelFamily::cpu || has_tensor_cores) && !gives_scores &&
           forward.has_kernel(fit);
  }
  [[nodiscard]] int factors() const override { return 3; }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value seed = operands.back();
    const Value sees = seeing_rows(forward, operands);
    const Value weights = cast(where_seeing(sees, weigh(forward, operands, sees)), seed.dtype());
    const Value of_weights = matmul(seed, swap_last(operands[2]));
    const Value whole = ops::expand(weights, shape_of(of_weights));
    Value of_scores =
        softmax_gradient(whole.shape() == weights.shape() ? weights : whole, of_weights);
    const Value of_bias = of_scores;
    if (forward.has_mask) of_scores = keep_if(operands.end()[-2], of_scores);
    const auto scaled = [&](Value a, Value b) {
      return ir::make<MatMul>({a, b}, EpilogueSpec{.scale = forward.scoring.scale});
    };
    // A bias or a mask may have given the scores more rows than q has.
    const Value q = ops::expand(operands[0], list_of(seed.graph(), {extent(seed, -2), 1}));
    return ir::make<ir::Tuple>(
        {scaled(of_scores, swap_last(operands[1])),
         scaled(swap_last(of_scores), q.shape() == operands[0].shape() ? operands[0] : q),
         matmul(swap_last(weights), seed), forward.scoring.fills_first ? of_bias : of_scores});
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const bool is_cpu = emit.target().kernels == KernelFamily::cpu;
    const DType type = is_cpu ? DType::float32 : lowering.factor_type();
    const std::size_t seed_operand = lowering.operands().size() - 1;
    const Extents shape = ir::to_extents(lowering.operands()[seed_operand].shape);
    std::array<View, 3> results;
    for (std::size_t index = 0; index < results.size(); ++index) {
      results[index] =
          allocate_by_query(emit, type, ir::to_extents(lowering.type().items[index].shape));
      lowering.give_item(index, results[index]);
    }
    if (element_count(shape) == 0 || results[1].layout.size() == 0) {
      for (const View& result : results) copy(emit, zero(emit, type), result);
      return results[0];
    }
    View seed = lowering.input(seed_operand);
    if (!is_cpu) {
      seed = gpu::align_rows(emit, seed, type);
    } else if (seed.dtype != type || seed.layout.strides.back() != 1) {
      seed = make_dense(emit, seed, type);
    }
    const PendingGradient problem{{lowering, forward, shape, false}, seed, results};
    if (is_cpu) {
      launch_on_cpu(emit, problem);
    } else {
      type == DType::float16 ? launch_on_gpu<Float16>(emit, problem)
                             : launch_on_gpu<BFloat16>(emit, problem);
    }
    return results[0];
  }

  Attention forward;
  bool gives_scores;
};

}  // namespace

Value is_any_visible(Value scores) {
  const Value top = reduce(Fn::maximum, scores.rank() == 0 ? unsqueeze(scores, {0}) : scores, {-1});
  return apply(Fn::not_equal, {top, like(top, -std::numeric_limits<double>::infinity())});
}

Value Attention::expand(std::span<const Value> operands) const {
  const Value sees = seeing_rows(*this, operands);
  return where_seeing(sees,
                      matmul(cast(weigh(*this, operands, sees), operands[2].dtype()), operands[2]));
}

Values Attention::gradients(const Pullback& p) const {
  Values operands = p.result.inputs();
  operands.push_back(p.seed());
  const bool wants_bias = has_bias && p.wanted[3];
  Values found = results_of(ir::make<AttentionGradient>(operands, *this, wants_bias));
  found[1] = swap_last(found[1]);
  found.resize(wants_bias ? 4 : 3);
  for (std::size_t index = 0; index < found.size(); ++index)
    found[index] = sum_like(cast(found[index], operands[index].dtype()), operands[index]);
  return found;
}

}  // namespace syclone::ops
