#include "ops/linalg/strided.hpp"

#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/portable/strided.hpp"

namespace syclone::ops {
namespace {

constexpr int few_rows = StridedProblem<float>::few_rows;

/// Whether a large matrix that changes from run to run meets only a few vectors, all in float32.
bool streams_floats(Lowering& lowering) {
  constexpr std::int64_t min_elements = 1 << 14;
  const Extents shape = lowering.shape();
  const std::size_t large = has_few_columns(shape) ? 0 : 1;
  if (lowering.type().dtype != DType::float32 || lowering.storage() != DType::float32 ||
      lowering.factor_type() != DType::float32 || shape.size() != 2 ||
      lowering.facts(large).is_fixed ||
      product(lowering.operands()[large].shape).value() < min_elements)
    return false;
  // GEMM kernels already stream a right factor whose columns are contiguous.
  return large == 0 || (shape[0] <= few_rows && lowering.input(1).layout.strides.back() == 1);
}

}  // namespace

constinit decltype(tuned_strided) tuned_strided;

bool has_few_columns(const Extents& shape) {
  return shape.back() <= few_rows && shape.back() < shape.end()[-2];
}

View for_all_batches(const View& view, Extents shape) {
  std::copy_n(view.shape().end() - 2, 2, shape.end() - 2);
  return view.with(view.layout.broadcast_to(shape));
}

View allocate_product(Emitter& emit, DType dtype, const Extents& shape) {
  if (!has_few_columns(shape)) return emit.allocate(dtype, shape);
  return turned(emit.allocate(dtype, swap_last_axes(Layout::dense(shape)).shape));
}

void launch_strided(Emitter& emit, const View& a, const View& b, const View& c,
                    const StridedOptions& options) {
  if (c.layout.size() == 0) return;
  if (c.layout.strides.back() != 1)
    return launch_strided(emit, turned(b), turned(a), turned(c),
                          {options.scale, options.accumulates});
  const PendingStrided product{.dtype = c.dtype,
                               .a = PendingMatrices(a),
                               .b = PendingMatrices(b),
                               .c = PendingMatrices(c),
                               .batches = to_int32(count_matrices(c)),
                               .m = to_int32(a.shape().end()[-2]),
                               .n = to_int32(b.shape().back()),
                               .depth = to_int32(a.shape().back()),
                               .options = options};
  if (tuned_strided(emit.target(), emit, product)) return;
  product.launch(
      emit, []<class T>(const StridedProblem<T>& p) { return portable::StridedProduct<T>{p}; });
}

void fill_upper(Emitter& emit, const View& matrices, bool mirrors) {
  visit_wide(matrices.dtype, [&]<class T>(T) {
    emit.launch([=](Binder& bind) {
      return portable::FillUpper<T>{bind.write(matrices).as<T>(), Divisor(matrices.shape().back()),
                                    mirrors, static_cast<std::uint32_t>(matrices.layout.size())};
    });
  });
}

View multiply_matrices(Emitter& emit, const View& a, const View& b) {
  View c = allocate_product(emit, a.dtype, {a.shape()[0], b.shape()[1]});
  const bool is_symmetric = a == turned(b);
  launch_strided(emit, a, b, c, {.is_lower = is_symmetric});
  if (is_symmetric) fill_upper(emit, c, true);
  return c;
}

std::optional<View> multiply_strided(Lowering& lowering, const EpilogueSpec& epilogue,
                                     MultiplyMatrices multiply) {
  Emitter& emit = lowering.emitter();
  const DType type = lowering.type().dtype;
  if (epilogue.operand_count() != 2 || epilogue.scale != 1 ||
      epilogue.activation.kind != Activation::Kind::none ||
      (type != DType::float64 && !streams_floats(lowering)))
    return std::nullopt;
  const Extents shape = lowering.shape();
  const auto factor = [&](std::size_t operand) {
    const View view = lowering.input(operand);
    return view.dtype == type ? view : dense_input(lowering, operand, type);
  };
  View a = factor(0);
  View b = factor(1);

  // Matrices that share one right factor are the rows of one product, if they are evenly spaced.
  const Extents stacked{element_count(shape) / shape.back(), shape.back()};
  const auto rows = a.layout.size() > 0 && count_matrices(b) == 1
                        ? a.layout.reshaped({stacked[0], a.shape().back()})
                        : std::nullopt;
  if (!rows) {
    View c = allocate_product(emit, type, shape);
    launch_strided(emit, for_all_batches(a, shape), for_all_batches(b, shape), c, {});
    return c;
  }
  a = a.with(*rows);
  b = b.with(b.layout.reshaped({a.shape()[1], stacked[1]}).value());
  const View c = multiply(emit, a, b);
  return c.with(c.layout.reshaped(shape).value());
}

}  // namespace syclone::ops
