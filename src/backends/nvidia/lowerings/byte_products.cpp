#include "backends/nvidia/lowerings/byte_products.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/hopper_launch.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/integer_product.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/conv.hpp"
#include "ops/reduce/reduction.hpp"
#include "passes/passes.hpp"
#include "passes/quantized.hpp"

namespace syclone::nvidia {
namespace {

/// Coded types have no arithmetic, so they are moved as bytes.
View dense_bytes(Emitter& emit, View view) {
  const DType type = std::exchange(view.dtype, DType::uint8);
  view = ops::make_dense(emit, view, DType::uint8);
  view.dtype = type;
  return view;
}

/// How the kernel rounds its results. It lacks the addresses.
gpu::ByteProduct describe_rounding(const ops::EpilogueSpec& epilogue, DType residual) {
  const ops::Quantization quantization = epilogue.quantization.value();
  gpu::ByteProduct bytes{.c_scale = quantization.result_scale};
  if (!ops::is_byte_integer(quantization.result)) return bytes;
  const auto lift = [](DType type) { return type == DType::int8 ? 128 : 0; };
  const std::int32_t zero_point = quantization.result_zero_point + lift(quantization.result);
  const Activation& clamp = epilogue.activation;
  if (!epilogue.has_residual) {
    bytes.own = bytes.last = {clamp.lowest, clamp.highest, zero_point};
    return bytes;
  }
  const QuantizedSum& sum = quantization.sum;
  bytes.own = {clamp.lowest, clamp.highest, -static_cast<std::int32_t>(std::floor(clamp.lowest))};
  bytes.last = {sum.lowest, sum.highest, zero_point};
  const double own_scale = double{sum.own_scale} * bytes.own.sign;
  const double offset =
      sum.offset - own_scale * bytes.own.base - double{sum.scale} * lift(residual);
  const double sign = bytes.last.sign;
  bytes.sum = {static_cast<float>(sign * own_scale), static_cast<float>(sign * sum.scale),
               static_cast<float>(sign * offset + bytes.last.base)};
  return bytes;
}

/// `a` is dense, and `by_column` gives the right factor the shape [column, tap..., depth].
View multiply_bytes(const ops::Product& op, Lowering& lowering, ProductProblem p, const View& a,
                    Layout (*by_column)(const Layout&)) {
  const ops::Quantization quantization = op.epilogue.quantization.value();
  View result = lowering.allocate_result();
  p.n = p.c_row_stride = to_int32(result.shape().back());
  p.m = to_int32(result.layout.size() / p.n);
  p.depth = p.a_row_stride = to_int32(a.shape().back());
  p.b_row_stride = p.k();
  const std::string form = concat(" of ", op.kind());
  const View b = lowering.prepared(1, "bytes" + form, [=](Emitter& emit, const View& view) {
    return dense_bytes(emit, view.with(by_column(view.layout)));
  });
  std::optional<View> column_sums;
  if (quantization.has_zero_point) {
    column_sums = lowering.prepared(1, "column sums" + form, [=](Emitter& emit, const View& view) {
      const View words = ops::make_dense(emit, view.with(by_column(view.layout)), DType::int32);
      return ops::launch_reduction(emit, {}, words.with(Layout::dense({p.n, p.k()})), {1},
                                   DType::int32, DType::int32);
    });
  }
  const auto zero_point = column_sums ? std::optional(lowering.input(2)) : std::nullopt;
  const auto scales = quantization.result == DType::int32
                          ? std::nullopt
                          : std::optional(ops::dense_input(lowering, 4, DType::float32));
  const gpu::ByteProduct outline =
      describe_rounding(op.epilogue, lowering.operands()[lowering.operands().size() - 1].dtype);
  launch_byte_product(lowering.emitter(), {p, a, b, result, {lowering, op.epilogue}},
                      [=](Binder& bind) {
                        gpu::ByteProduct bytes = outline;
                        if (scales) bytes.scales = bind.read(*scales).as<float>();
                        if (column_sums)
                          bytes.column_sums = bind.read(*column_sums).as<std::int32_t>();
                        if (zero_point) bytes.a_zero_point = bind.read(*zero_point);
                        return bytes;
                      });
  return result;
}

View lower_byte_matmul(const ops::MatMul& op, Lowering& lowering) {
  return multiply_bytes(op, lowering, {}, lowering.prepared(0, "dense bytes", dense_bytes),
                        ops::swap_last_axes);
}

View lower_byte_conv(const ops::Conv& op, Lowering& lowering) {
  View image = lowering.prepared(0, "dense bytes", dense_bytes);
  ProductProblem p{.windowed = !op.sliding.is_pointwise(),
                   .window = op.sliding.window(image.shape())};
  const auto is_padded = [](const Window::Axis& axis) {
    return axis.pad_before + axis.pad_after > 0;
  };
  // The copy engine pads with zeros, and needs an image to read.
  if ((is_padded(p.window.x) || is_padded(p.window.y)) &&
      (op.epilogue.quantization.value().has_zero_point || image.layout.size() == 0))
    image = ops::write_padding(lowering.emitter(), image, p.window, image.layout.rank() - 2,
                               lowering.input(2));
  return multiply_bytes(op, lowering, p, image, [](const Layout& layout) { return layout; });
}

template <class Op>
bool is_quantized(const Op& op, const Fit& /*fit*/) {
  return op.epilogue.quantization.has_value();
}

bool can_multiply_integers(const ops::Product& product, const ops::EpilogueSpec& epilogue,
                           const ir::Type& right) {
  return epilogue.quantization.value().is_symmetric && can_multiply_bytes(product, right);
}

bool supports_integer_product(const ops::IntegerProduct& op, const Fit& fit) {
  const auto& product = static_cast<const ops::Product&>(*op.product);
  return can_multiply_integers(product, product.epilogue, fit.operands[1]);
}

View lower_integer_product(const ops::IntegerProduct& op, Lowering& lowering) {
  return lower_op(*op.product, lowering);
}

ir::Graph find_byte_products(const ir::Graph& graph, Precision precision) {
  ir::Graph found = passes::recognise_integer_products(graph, can_multiply_integers);
  // Tensor cores add products of float8 with about the digits of fp16.
  if (precision < Precision::fp16) return found;
  return recognise_float8_products(found);
}

ir::Graph fuse_rounding(const ir::Graph& graph, Precision /*precision*/) {
  return fuse_float8_rounding(passes::fuse_quantizing(graph));
}

[[maybe_unused]] const bool has_byte_products =
    add_lowering(sm90_kernels, lower_byte_matmul, is_quantized<ops::MatMul>) &&
    add_lowering(sm90_kernels, lower_byte_conv, is_quantized<ops::Conv>) &&
    add_lowering(sm90_kernels, lower_integer_product, supports_integer_product) &&
    passes::add_pass(sm90_kernels, passes::Slot::before_epilogues, find_byte_products) &&
    passes::add_pass(sm90_kernels, passes::Slot::after_epilogues, fuse_rounding);

}  // namespace

bool can_multiply_bytes(const ops::Product& product, const ir::Type& right) {
  const auto is_whole = [](const ir::Dim& size) {
    return size.is_constant() && size != 0 && size.value() % vector_bytes == 0;
  };
  if (right.rank() < 2 || !is_whole(right.shape.front()) || !is_whole(right.shape.back()))
    return false;
  const auto* conv = dynamic_cast<const ops::Conv*>(&product);
  if (conv == nullptr) return right.rank() == 2;
  // Well within what a tensor map can describe.
  return conv->groups == 1 && right.rank() <= 4 &&
         std::ranges::all_of(conv->sliding.axes(), [](const ops::Sliding::Axis& axis) {
           return std::max({axis.span(), axis.before, axis.after}) <= 64 && axis.stride <= 8;
         });
}

}  // namespace syclone::nvidia
