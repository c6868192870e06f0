#include "ops/signal/fourier.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/signal/transform.hpp"

namespace syclone::ops {
namespace {

struct Fourier final : ir::Op {
  Fourier(bool inverse, bool one_sided) : inverse(inverse), one_sided(one_sided) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    ir::Dim& length = type.shape.end()[-2];
    require(length != 0, "a transform needs at least one point");
    if (one_sided) length = floor_div(length, 2) + 1;
    type.shape.back() = 2;
    return type;
  }

  View lower(Lowering& lowering) const override {
    const View x = dense_input(lowering, 0, lowering.type().dtype);
    const Extents shape = lowering.shape();
    const std::int64_t rank = x.layout.rank();
    const Extents rows{x.layout.axes(0, rank - 2).size(), x.shape()[rank - 2], x.shape()[rank - 1]};
    const View y = launch_fourier(lowering.emitter(), x.with(x.layout.reshaped(rows).value()),
                                  shape[rank - 2], inverse);
    return y.with(y.layout.reshaped(shape).value());
  }

  /// The transform's matrix is symmetric, so its adjoint is the transform of the other sign.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = p.operand(0);
    const Value seed =
        one_sided ? pad_axis(p.seed(), -2, 0, extent(x, -2) - extent(p.seed(), -2)) : p.seed();
    return {narrow(fourier(seed, !inverse), -1, 0, x.shape().back().value())};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    return padding.varies(padding.operand(0).shape().end()[-2]) ? Value() : padding.as_it_is();
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value x = result.input(0);
    if (one_sided && (inverse || x.shape().back() == 2))
      return narrow(fourier(x, inverse), -2, 0, extent(x, -2) / 2 + 1);
    const Value y =
        ir::standard("DFT", {x}, result.type(),
                     {{"inverse", std::int64_t{inverse}}, {"onesided", std::int64_t{one_sided}}});
    return inverse ? y * count_along(x, {x.rank() - 2}) : y;
  }

  bool inverse;
  bool one_sided;
};

/// A view in which the frames overlap.
struct Frames final : ViewOp {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& shape = operands[0].shape;
    const ir::Dim length = operands[1].integers().at(0);
    const ir::Dim step = operands[2].integers().at(0);
    for (const ir::Dim& size : {length, step}) {
      require(!size.is_constant() || (0 < size.value() && size.value() <= max_elements),
              "frames have the length ", length, " and the step ", step,
              ": expected positive numbers");
    }
    const ir::Dim count = floor_div(max(shape[1] - length + step, 0), step);
    return {operands[0].dtype, {shape[0], count, length, shape[2]}};
  }

  View lower(Lowering& lowering) const override {
    const View x = lowering.input(0);
    const Extents& strides = x.layout.strides;
    const Extents shape = lowering.shape();
    const std::int64_t step = shape[1] == 1 ? 0 : lowering.operands()[2].integers().front().value();
    return x.with(
        {shape, {strides[0], step * strides[1], strides[1], strides[2]}, x.layout.offset});
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value x = result.input(0);
    const Value length = result.input(1);
    const Value step = result.input(2);
    const Value count = maximum(extent(x, 1) - length + step, like(step, 0)) / step;
    return gather(x, unsqueeze(iota(count) * step, {1}) + iota(length), 1);
  }
};

}  // namespace

Value fourier(Value x, bool inverse, bool one_sided) {
  return ir::make<Fourier>({x}, inverse, one_sided);
}

Value frames(Value signal, Value length, Value step) {
  return ir::make<Frames>({signal, length, step});
}

}  // namespace syclone::ops
