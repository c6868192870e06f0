// Projections with quantised weights, which the kernels unpack as they go, or with experts.
#include "backends/cpu/products/projection.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/projection.hpp"
#include "ops/nn/rms_norm.hpp"

namespace syclone::cpu {
namespace {

bool supports_projection(const ops::Projection& op, const Fit& fit) {
  const bool has_kernel = op.format ? op.format->block % Projection::block_unit == 0 &&
                                          op.format->block <= Projection::max_depth
                                    : op.has_choices;
  return has_kernel && ops::computes_in_float(op.dtype) &&
         ops::computes_in_float(fit.operands[0].dtype) && op.depth <= Projection::max_depth;
}

/// A dense matrix's bytes as floats, which packing moves without looking at them.
View as_words(const View& dense, std::int64_t experts) {
  const std::int64_t ratio = sizeof(float) / size_of(dense.dtype);
  const Extents shape{experts, dense.shape()[0] / experts, dense.shape()[1] / ratio};
  return {dense.buffer, DType::float32, {shape, dense_strides(shape), dense.layout.offset / ratio}};
}

/// The codes, the scales or the zeros.
View packed_weights(Lowering& lowering, std::size_t operand, std::int64_t experts) {
  const DType type = operand == 1 ? DType::uint8 : DType::float32;
  return lowering.prepared(
      operand, concat("words in panels of ", experts),
      [=](Emitter& emit, const View& view) {
        return pack(emit, as_words(ops::make_dense(emit, view, type), experts), 0, Words::floats);
      },
      [=](Emitter& emit, const View& panels, const View& to) {
        const View dense = emit.allocate(type, to.shape());
        unpack(emit, panels, as_words(dense, experts), 0, Words::floats);
        ops::copy(emit, dense, to);
      });
}

/// Each row's blocks, and behind those of all rows their values.
Int8Rows int8_rows_in(void* memory, const ProjectionProblem& p) {
  auto* const blocks = static_cast<Int8Rows::Block*>(memory);
  return {reinterpret_cast<std::int8_t*>(blocks + std::int64_t{p.m} * p.blocks), blocks};
}

View quantize_rows(Emitter& emit, const ops::Projection& op, const View& x,
                   const std::optional<View>& norm_scale, const ProjectionProblem& p) {
  View rows =
      emit.allocate(DType::uint8, {p.m, p.k() + p.blocks * std::int64_t{sizeof(Int8Rows::Block)}});
  emit.launch([=, epsilon = op.epsilon, threads = emit.target().compute_units](Binder& bind) {
    return QuantizeRows(
        {bind.read(x).as<float>(), ops::read_if(bind, norm_scale).as<float>(), epsilon,
         int8_rows_in(bind.write(rows).data, p), p.m, to_int32(x.shape().back()), p.block, p.bits},
        threads);
  });
  return rows;
}

View stage_float_rows(Emitter& emit, const ops::Projection& op, View x,
                      const std::optional<View>& norm_scale, const ProjectionProblem& p) {
  if (norm_scale) {
    const ops::PendingRmsNorm norm{op.epsilon, x, *norm_scale, std::nullopt,
                                   emit.allocate(DType::float32, x.shape())};
    emit.launch([norm, threads = emit.target().compute_units](Binder& bind) {
      return RmsNorm(norm(bind), threads);
    });
    x = norm.result;
  }
  if (p.k() == op.depth) return x;
  Shape after(x.shape().size());
  after.back() = p.k() - op.depth;
  return ops::pad(emit, x, Shape(after.size()), after, ops::zero(emit, DType::float32),
                  DType::float32);
}

View lower_projection(const ops::Projection& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View x = ops::dense_input(lowering, 0, DType::float32);
  const ops::ProjectionExtras extras(op, lowering, DType::float32);
  std::array<std::optional<View>, 3> weights;
  for (std::size_t operand = 1; operand < op.norm_scale_at(); ++operand)
    weights.at(operand - 1) = op.format ? packed_weights(lowering, operand, op.experts)
                                        : ops::dense_input(lowering, operand, DType::float32);
  const std::int32_t block = op.format ? op.format->block : to_int32(op.depth);
  const ProjectionProblem outline{
      .gate = op.gate,
      .m = to_int32(x.layout.size() / op.depth),
      .n = to_int32(lowering.operands()[1].shape[0].value() / op.experts),
      .bits = op.format ? op.format->bits : 0,
      .block = block,
      .blocks = to_int32(ceil_div(op.depth, block))};
  const bool takes_int8 = op.format && op.allows_int8 && multiplies_int8_rows(outline.bits);
  const View a = takes_int8 ? quantize_rows(emit, op, x, extras.norm_scale, outline)
                            : stage_float_rows(emit, op, x, extras.norm_scale, outline);

  View result = lowering.allocate_result();
  emit.launch(
      [=, threads = emit.target().compute_units](Binder& bind) {
        ProjectionProblem p = outline;
        if (takes_int8) {
          p.quantized = int8_rows_in(const_cast<void*>(bind.read(a).data), p);
        } else {
          p.a = bind.read(a).as<float>();
        }
        p.weights = ops::read_if(bind, weights[0]).data;
        p.scales = ops::read_if(bind, weights[1]).as<float>();
        p.zeros = ops::read_if(bind, weights[2]).as<float>();
        p.choices = ops::read_if(bind, extras.choices).as<std::int64_t>();
        p.bias = ops::read_if(bind, extras.bias).as<float>();
        p.residual = ops::read_if(bind, extras.residual).as<float>();
        p.c = bind.write(result).as<float>();
        return Projection(p, threads);
      },
      {2.0 * outline.m * outline.n * outline.k()});
  return result;
}

[[maybe_unused]] const bool has_projection =
    add_lowering(kernels, lower_projection, supports_projection);

}  // namespace
}  // namespace syclone::cpu
