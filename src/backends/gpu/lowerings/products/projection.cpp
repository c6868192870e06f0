// Few rows read packed weights as they lie, and a tile of rows unpacks them in local memory. For
// more, a piece of the weights at a time is unpacked into the cache, and multiplied as any other.
#include "backends/gpu/lowerings/products/projection.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/normalize.hpp"
#include "backends/gpu/lowerings/products/tiles.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/lowerings/units.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::gpu {
namespace {

constexpr int gate_group = ProjectionProblem::gate_group;
static_assert(gate_group == ops::Projection::gate_group);

View as_matrix(const View& dense, std::int64_t rows) {
  return dense.with(dense.layout.reshaped({rows, dense.layout.size() / rows}).value());
}

/// The b of a product whose kernel is given packed weights beside it.
View no_floats(const PendingProjection& pending) {
  return pending.quantized.value().rows(0, 0).codes;
}

/// Applies the gate to `sums`, which has a column for each row of the weights.
void launch_gate(Emitter& emit, Activation::Kind gate, const View& sums,
                 const std::optional<View>& residual, const View& result) {
  using Operand = ops::Expression::Operand;
  const auto input = [](int index) { return Operand{Operand::Kind::input, index}; };
  ops::Expression expression;
  const auto then = [&](Fn fn, std::vector<Operand> operands) {
    expression.operations.push_back({fn, std::move(operands)});
    return Operand{Operand::Kind::operation, static_cast<int>(expression.operations.size()) - 1};
  };
  const Operand opened =
      gate == Activation::Kind::silu
          ? then(Fn::mul, {input(0), then(Fn::sigmoid, {input(0)})})
          : then(gate == Activation::Kind::gelu ? Fn::gelu : Fn::gelu_tanh, {input(0)});
  const Operand product = then(Fn::mul, {opened, input(1)});

  const std::int64_t groups = result.shape()[1] / gate_group;
  const View pairs = ops::split_axis(sums, 1, groups);
  std::vector inputs{pairs.with(pairs.layout.sliced(2, 0, gate_group)),
                     pairs.with(pairs.layout.sliced(2, gate_group, gate_group))};
  if (residual) {
    then(Fn::add, {product, input(2)});
    inputs.push_back(ops::split_axis(*residual, 1, groups));
  }
  ops::launch_map(emit, compile(expression).value(), DType::float32, inputs,
                  ops::split_axis(result, 1, groups));
}

/// Multiplies by the rows of the weights from `first` on, which `weights` holds: as floats, or
/// else as `pending` has packed them.
void multiply_piece(Lowering& lowering, const PendingProjection& pending, const View& weights,
                    std::int64_t first) {
  Emitter& emit = lowering.emitter();
  const ProjectionProblem& p = pending.outline;
  const std::int64_t count = weights.shape()[0];
  const int shift = p.is_gated() ? 1 : 0;
  const auto columns_of = [&](const View& whole) {
    const View matrix = as_matrix(whole, p.m);
    return matrix.with(matrix.layout.sliced(1, first >> shift, count >> shift));
  };
  std::optional<View> bias = pending.extras.bias;
  if (bias) bias->layout = bias->layout.sliced(0, first, count);
  const auto residual =
      pending.extras.residual ? std::optional(columns_of(*pending.extras.residual)) : std::nullopt;
  const auto multiply = [&](const View& c, const std::optional<View>& added,
                            Activation::Kind gate) {
    const ProductProblem outline{.m = p.m,
                                 .n = to_int32(count),
                                 .depth = p.k,
                                 .a_row_stride = p.k,
                                 .b_row_stride = to_int32(weights.layout.strides[0]),
                                 .c_row_stride = to_int32(c.layout.strides[0])};
    const bool is_packed = !is_float(weights.dtype);
    const ops::PendingProduct product{
        outline, pending.x, is_packed ? no_floats(pending) : weights, c, {bias, added}};
    if (!is_packed) {
      return launch_product(emit, product, {!pending.quantized && pending.has_fixed_weights, gate},
                            lowering.allows_tf32());
    }
    if (gate != Activation::Kind::none) return false;
    launch_packed(emit, product, pending.quantized.value(), pending.has_fixed_weights);
    return true;
  };
  const View c = columns_of(pending.result);
  if (!(p.is_gated() && residual) && multiply(c, residual, p.gate)) return;
  const View sums = emit.allocate(pending.x.dtype, {p.m, count});
  multiply(sums, std::nullopt, Activation::Kind::none);
  launch_gate(emit, p.gate, sums, residual, c);
}

void stream_weights(Lowering& lowering, PendingProjection& pending) {
  const ProjectionProblem& p = pending.outline;
  if (pending.quantized) pending.convert_scales(lowering, pending.quantized->scales.dtype);
  const ops::PendingProduct product{{.m = 1, .n = p.n, .depth = p.k, .b_row_stride = p.k},
                                    pending.x,
                                    pending.quantized ? no_floats(pending) : *pending.floats,
                                    pending.result,
                                    {pending.extras.bias, pending.extras.residual}};
  launch_gemv(lowering.emitter(), product, {pending.has_fixed_weights, p.gate}, pending.quantized,
              pending.extras.norm_scale, pending.epsilon);
}

bool supports_projection(const ops::Projection& op, const Fit& fit) {
  return projection_fits(op, fit) &&
         (op.format || op.has_choices || is_half(op.dtype) || is_half(fit.factor_type));
}

View lower_projection(const ops::Projection& op, Lowering& lowering) {
  const PendingProjection pending(op, lowering);
  launch_projection(lowering, pending);
  return pending.result;
}

[[maybe_unused]] const bool has_projection =
    add_lowering(kernels, lower_projection, supports_projection);

}  // namespace

bool projection_fits(const ops::Projection& op, const Fit& fit) {
  constexpr int run = QuantizedWeights::run;
  return ops::computes_in_float(op.dtype) && ops::computes_in_float(fit.operands[0].dtype) &&
         op.depth % run == 0 && op.depth > 0 && (!op.format || op.format->block % run == 0);
}

PendingProjection::PendingProjection(const ops::Projection& op, Lowering& lowering)
    : epsilon(op.epsilon),
      x(ops::dense_input(lowering, 0)),
      extras(op, lowering),
      result(lowering.allocate_result()) {
  outline = {.gate = op.gate,
             .m = to_int32(x.layout.size() / op.depth),
             .n = to_int32(result.shape().back()),
             .k = to_int32(op.depth)};
  for (std::size_t operand = 1; operand < op.bias_at(); ++operand)
    has_fixed_weights &= lowering.facts(operand).is_fixed;
  if (op.format) {
    quantized.emplace(*op.format, lowering, 1);
    return;
  }
  const DType type = lowering.factor_type();
  floats =
      lowering.prepared(1, concat("dense rows of ", type), [&](Emitter& emit, const View& view) {
        return ops::make_dense(emit, align_rows(emit, view, type), type);
      });
}

ProjectionProblem PendingProjection::operator()(Binder& bind) const {
  ProjectionProblem problem = outline;
  problem.x = bind.read(x);
  if (quantized) problem.quantized = (*quantized)(bind);
  problem.floats = ops::read_if(bind, floats);
  problem.choices = ops::read_if(bind, extras.choices).as<std::int64_t>();
  problem.bias = ops::read_if(bind, extras.bias).as<float>();
  problem.residual = ops::read_if(bind, extras.residual);
  problem.output = bind.write(result);
  return problem;
}

Work PendingProjection::work() const {
  return {(outline.is_gated() ? 4.0 : 2.0) * outline.m * outline.n * outline.k};
}

void PendingProjection::convert_scales(Lowering& lowering, DType type) {
  ops::PendingWeights& weights = quantized.value();
  if (weights.scales.dtype != type) weights.scales = ops::dense_input(lowering, 2, type);
  if (weights.zeros && weights.zeros->dtype != type)
    weights.zeros = ops::dense_input(lowering, 3, type);
}

void PendingProjection::normalize(Emitter& emit, DType type) {
  if (const auto scale = std::exchange(extras.norm_scale, std::nullopt)) {
    const ops::PendingRmsNorm norm{epsilon, x, *scale, std::nullopt,
                                   emit.allocate(type, x.shape())};
    launch_rms_norm(emit, norm);
    x = norm.result;
  }
  x = ops::make_dense(emit, x, type);
}

void launch_projection(Lowering& lowering, PendingProjection pending) {
  constexpr int max_streamed_rows = 8;
  constexpr std::int64_t piece_bytes = 32 << 20;
  Emitter& emit = lowering.emitter();
  const ProjectionProblem& p = pending.outline;
  const DType type = lowering.factor_type();
  const bool has_nibbles = pending.quantized && pending.quantized->format.bits == 4;
  if (p.m == 1 && !pending.extras.choices && (has_nibbles || pending.floats))
    return stream_weights(lowering, pending);
  if (has_nibbles && !pending.extras.choices && p.m <= matrix::SmallTile::rows &&
      matrix::has_joint_unit(emit.target(), type)) {
    pending.normalize(emit, type);
    pending.convert_scales(lowering, type);
    return multiply_piece(lowering, pending, pending.quantized->codes, 0);
  }
  const bool streams = pending.extras.choices || (pending.quantized && p.m <= max_streamed_rows);
  pending.normalize(emit, streams && !pending.extras.norm_scale ? pending.x.dtype : type);
  if (streams && (p.m == 1 || pending.extras.choices))
    return emit.launch([pending](Binder& bind) { return ProjectRows<1>{pending(bind)}; },
                       pending.work());
  if (streams)
    return emit.launch([pending](Binder& bind) { return ProjectRows<4>{pending(bind)}; },
                       pending.work());
  if (!pending.quantized) return multiply_piece(lowering, pending, pending.floats.value(), 0);

  constexpr std::int64_t unit = 256;  // Whole tiles, and whole groups of a gate.
  const std::int64_t rows = pending.quantized->codes.shape()[0];
  const std::int64_t piece =
      round_up(ceil_div(rows, ceil_div(rows * p.k * size_of(type), piece_bytes)), unit);
  for (std::int64_t first = 0; first < rows; first += piece) {
    const View weights = emit.allocate(type, {std::min(piece, rows - first), p.k});
    pending.quantized->rows(first, weights.shape()[0]).dequantize(emit, weights);
    multiply_piece(lowering, pending, weights, first);
  }
}

}  // namespace syclone::gpu
