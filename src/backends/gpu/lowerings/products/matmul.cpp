// Matrix products on a GPU.
#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/gpu/strided.hpp"
#include "device/lowerings.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/pruned.hpp"
#include "ops/linalg/strided.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/reduce/reduction.hpp"

namespace syclone::gpu {
namespace {

constexpr int few_rows = StridedProblem<float>::few_rows;

/// The first `parts * length` positions of an axis of one matrix, as a batch of `parts`.
View in_parts(const View& matrix, std::int64_t axis, std::int64_t parts, std::int64_t length) {
  Layout layout = matrix.layout.sliced(axis, 0, length);
  layout.strides.insert(layout.strides.begin(), layout.strides[axis] * length);
  layout.shape.insert(layout.shape.begin(), parts);
  return matrix.with(layout);
}

/// A few rows times one matrix. A work-item for each result would leave the device idle, so
/// the sums are shared out too.
View stream_rows(Emitter& emit, const View& a, const View& b) {
  const std::int64_t m = a.shape()[0];
  const std::int64_t depth = b.shape()[0];
  const std::int64_t n = b.shape()[1];
  if (b.layout.strides[0] == 1) {
    const View rows = ops::make_dense(emit, a, a.dtype);
    View c = emit.allocate(a.dtype, {m, n});
    const ops::DotsLauncher dots(emit, n, depth, a.dtype);
    for (std::int64_t row = 0; row < m; ++row)
      dots.launch(emit, ops::turned(b), rows.with(rows.layout.sliced(0, row, 1)),
                  c.with(c.layout.sliced(0, row, 1)));
    return c;
  }
  constexpr std::int64_t items_per_unit = 8192;
  const std::int64_t length = std::min(
      std::max<std::int64_t>(m * n * depth / (items_per_unit * emit.target().compute_units), 64),
      depth);
  const std::int64_t parts = depth / length;
  const View sums = emit.allocate(a.dtype, {parts, m, n});
  ops::launch_strided(emit, in_parts(a, 1, parts, length), in_parts(b, 0, parts, length), sums, {});
  const View c =
      ops::launch_reduction(emit, {}, sums, {0}, a.dtype, a.dtype).with(Layout::dense({m, n}));
  if (const std::int64_t done = parts * length; done < depth) {
    ops::launch_strided(emit, a.with(a.layout.sliced(1, done, depth - done)),
                        b.with(b.layout.sliced(0, done, depth - done)), c, {.accumulates = true});
  }
  return c;
}

View multiply_or_stream(Emitter& emit, const View& a, const View& b) {
  const Extents shape{a.shape()[0], b.shape()[1]};
  if (std::min(shape[0], shape[1]) > few_rows) return ops::multiply_matrices(emit, a, b);
  return ops::has_few_columns(shape)
             ? ops::turned(stream_rows(emit, ops::turned(b), ops::turned(a)))
             : stream_rows(emit, a, b);
}

View lower_matmul(const ops::MatMul& op, Lowering& lowering) {
  if (const auto c = ops::multiply_pruned(lowering, op.epilogue)) return *c;
  if (const auto c = ops::multiply_strided(lowering, op.epilogue, multiply_or_stream)) return *c;
  // `Outer` cannot use tf32, which gains more than a transposing copy costs.
  if (!lowering.allows_tf32() || !lowering.emitter().target().has_matrix_unit(DType::float32)) {
    if (const auto c = ops::multiply_transposed(lowering, op.epilogue)) return *c;
  }
  if (const auto c = vendor_matmul(lowering.emitter().target(), lowering, op.epilogue)) return *c;
  return ops::multiply_by_gemm(lowering, op.epilogue);
}

bool launch_strided_tiles(Emitter& emit, const ops::PendingStrided& product) {
  if (std::min({product.m, product.n, product.depth}) <= few_rows) return false;
  product.launch(emit, []<class T>(const StridedProblem<T>& p) { return StridedProduct<T>{p}; });
  return true;
}

[[maybe_unused]] const bool has_matrix_products =
    add_lowering(kernels, lower_matmul) && ops::tuned_strided.add(kernels, launch_strided_tiles);

}  // namespace

constinit decltype(vendor_matmul) vendor_matmul;

}  // namespace syclone::gpu
