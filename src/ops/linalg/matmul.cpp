#include "ops/linalg/matmul.hpp"

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/linalg/pruned.hpp"
#include "ops/linalg/strided.hpp"
#include "ops/movement/padding.hpp"

namespace syclone::ops {

using ir::Call;
using ir::Dims;

namespace {

/// See `RightFactor::depth_stride`.
std::int64_t changing_depth_stride(Lowering& lowering) {
  if (lowering.facts(1).is_fixed || lowering.input(1).dtype != DType::float32) return 0;
  return lowering.input(1).layout.strides.end()[-2];
}

}  // namespace

Dims multiplied_shape(const ir::Type& a, const ir::Type& b) {
  require(!differ(a.shape.back(), b.shape.end()[-2]), "cannot multiply ", a.dtype, a.shape, " by ",
          b.dtype, b.shape);
  Dims shape = ir::broadcast_shapes({a.shape.begin(), a.shape.end() - 2},
                                    {b.shape.begin(), b.shape.end() - 2});
  shape.insert(shape.end(), {a.shape.end()[-2], b.shape.back()});
  return shape;
}

Layout swap_last_axes(const Layout& layout) {
  Layout swapped = layout;
  std::swap(swapped.shape.end()[-1], swapped.shape.end()[-2]);
  std::swap(swapped.strides.end()[-1], swapped.strides.end()[-2]);
  return swapped;
}

ir::Type MatMul::infer(const ir::Operands& operands) const {
  const ir::Type& a = operands[0];
  const ir::Type& b = operands[1];
  require(epilogue.quantization || a.dtype == b.dtype, "cannot multiply ", a.dtype, a.shape, " by ",
          b.dtype, b.shape);
  return {epilogue.quantization ? epilogue.quantization->result : a.dtype, multiplied_shape(a, b)};
}

View MatMul::lower(Lowering& lowering) const {
  if (const auto result = multiply_pruned(lowering, epilogue)) return *result;
  return multiply_by_gemm(lowering, epilogue);
}

std::optional<View> multiply_transposed(Lowering& lowering, const EpilogueSpec& epilogue) {
  const DType type = lowering.type().dtype;
  if (epilogue.operand_count() != 2 || epilogue.activation.kind != Activation::Kind::none ||
      !computes_in_float(type) || lowering.facts(0).is_fixed || lowering.facts(1).is_fixed)
    return std::nullopt;
  const View a = lowering.input(0);
  const View b = lowering.input(1);
  if (a.layout.strides.end()[-2] != 1 || a.shape().end()[-2] == 1 || a.layout.strides.back() == 1 ||
      b.layout.strides.back() != 1 || b.shape().back() == 1)
    return std::nullopt;
  const View sums =
      launch_outer(lowering.emitter(),
                   {for_all_batches(a.with(swap_last_axes(a.layout)), lowering.shape()),
                    for_all_batches(b, lowering.shape()),
                    {},
                    epilogue.scale},
                   type, lowering.factor_type(), lowering.storage());
  return sums.with(sums.layout.reshaped(lowering.shape()).value());
}

View multiply_by_gemm(Lowering& lowering, const EpilogueSpec& epilogue) {
  const auto launcher = ProductLauncher::make(lowering, epilogue);
  const View a = lowering.prepared(0, launcher->rows_name(), [&](Emitter& emit, const View& view) {
    return launcher->rows(emit, view, false);
  });
  const Extents shape = lowering.shape();
  const Dims& right = lowering.operands()[1].shape;
  const RightFactor b{
      .name = "right factor",
      .arrange = [](const View& view) { return view.with(swap_last_axes(view.layout)); },
      .batch = Extents(shape.begin(), shape.end() - 2),
      .has_dense_columns = lowering.facts(1).dense_axis == std::ssize(right) - 2,
      .depth_stride = changing_depth_stride(lowering)};
  ProductProblem p;
  p.n = p.c_row_stride = static_cast<std::int32_t>(shape.back());
  p.depth = static_cast<std::int32_t>(a.shape().back());

  // Matrices that share one right factor are the rows of one product, if they are evenly spaced.
  const Layout rows = a.layout.axes(0, a.layout.rank() - 1);
  const bool shared = product(std::span(right).first(right.size() - 2)) == 1;
  if (const auto stacked = rows.reshaped({rows.size()}); shared && stacked) {
    p.m = static_cast<std::int32_t>(rows.size());
    p.a_row_stride = static_cast<std::int32_t>(stacked->strides.front());
  } else {
    p.batches = static_cast<std::int32_t>(element_count(b.batch));
    p.m = static_cast<std::int32_t>(shape.end()[-2]);
    p.a_row_stride = static_cast<std::int32_t>(a.layout.strides.end()[-2]);
    p.a_batch = Indexer(a.layout.axes(0, a.layout.rank() - 2).broadcast_to(b.batch));
    p.c_batch_stride = p.m * p.n;
  }
  View result = lowering.allocate_result();
  launcher->launch(p, a, b, result);
  return result;
}

Values MatMul::gradients(const Pullback& p) const {
  const auto multiply = [&](Value a, Value b) {
    return ir::make<MatMul>({a, b}, EpilogueSpec{.scale = epilogue.scale});
  };
  const Value a = p.operand(0);
  const Value b = p.operand(1);
  // Matrices that share a right factor are the rows of one product.
  const auto rows = [&](Value x) { return b.rank() == 2 ? merge(x, 0, x.rank() - 1) : x; };
  // A transposed factor's gradient comes out in the order that the factor lies in.
  const auto* transpose = b.as<Transpose>();
  const bool is_turned = transpose != nullptr && transpose->permutation.back() != b.rank() - 1;
  const Value of_b = is_turned ? swap_last(multiply(swap_last(rows(p.seed())), rows(a)))
                               : multiply(swap_last(rows(a)), rows(p.seed()));
  return {sum_like(multiply(p.seed(), swap_last(b)), a), sum_like(of_b, b)};
}

Value MatMul::padded(ir::Padding& padding) const {
  const Value a = padding.operand(0);
  const Value b = padding.operand(1);
  const auto batch = [](Value x) { return Dims(x.shape().begin(), x.shape().end() - 2); };
  for (const Value factor : {a, b})
    padding.assume_aligned(batch(factor), batch(padding.as_it_is()));
  padding.assume_equal(a.shape().back(), b.shape().end()[-2]);
  return ir::make<MatMul>(
      {fill_padding(padding, a, {a.rank() - 1}, 0), fill_padding(padding, b, {b.rank() - 2}, 0)},
      epilogue);
}

Value MatMul::decompose(Value result) const {
  if (epilogue.scale == 1) return ir::standard("MatMul", result.inputs(), result.type());
  return matmul(result.input(0), result.input(1)) * epilogue.scale;
}

namespace {

Value define_matmul(const Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply scalars");
  // A vector is a matrix of one row on the left, and of one column on the right.
  const Value c = ir::make<MatMul>(
      {a.rank() == 1 ? unsqueeze(a, {0}) : a, b.rank() == 1 ? unsqueeze(b, {1}) : b},
      EpilogueSpec{});
  Axes added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return added.empty() ? c : squeeze(c, added);
}

Value define_gemm(const Call& call) {
  require(call[0].rank() == 2 && call[1].rank() == 2, "expected matrices, but got the shapes ",
          call[0].shape(), " and ", call[1].shape());
  const auto factor = [&](std::size_t index, const char* flag) {
    return call.flag(flag) ? transpose(call[index], {1, 0}) : call[index];
  };
  const auto scaled = [&](Value x, const char* name) {
    const float scale = call.get(name, 1.0F);
    if (scale == 1) return x;
    return is_float(x.dtype()) ? x * scale : cast(cast(x, DType::float64) * scale, x.dtype());
  };
  const Value c =
      scaled(ir::make<MatMul>({factor(0, "transA"), factor(1, "transB")}, EpilogueSpec{}), "alpha");
  return call[2] && call.get("beta", 1.0F) != 0 ? c + scaled(call[2], "beta") : c;
}

[[maybe_unused]] const bool has_matmul_operators = ir::register_operators({
    {"Gemm", define_gemm},
    {"MatMul", define_matmul},
});

}  // namespace
}  // namespace syclone::ops
