#include "ops/linalg/strided.hpp"

#include <algorithm>

#include "backends/cpu/products/strided.hpp"
#include "backends/gpu/strided.hpp"
#include "ops/linalg/portable/strided.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"

namespace syclone::ops {
namespace {


constexpr int few_rows = StridedProblem<float>::few_rows;

bool has_few_columns(const Extents& shape) {
  return shape.back() <= few_rows && shape.back() < shape.end()[-2];
}

/// The first `parts * length` positions of an axis of one matrix, as a batch of `parts`.
View in_parts(const View& matrix, std::int64_t axis, std::int64_t parts, std::int64_t length) {
  Layout layout = matrix.layout.sliced(axis, 0, length);
  layout.strides.insert(layout.strides.begin(), layout.strides[axis] * length);
  layout.shape.insert(layout.shape.begin(), parts);
  return matrix.with(layout);
}

/// A few rows times one matrix. A work-item for each result would leave a GPU idle.
View stream_on_gpu(Emitter& emit, const View& a, const View& b) {
  const std::int64_t m = a.shape()[0];
  const std::int64_t depth = b.shape()[0];
  const std::int64_t n = b.shape()[1];
  if (b.layout.strides[0] == 1) {
    const View rows = make_dense(emit, a, a.dtype);
    View c = emit.allocate(a.dtype, {m, n});
    const DotsLauncher dots(emit, n, depth, a.dtype);
    for (std::int64_t row = 0; row < m; ++row)
      dots.launch(emit, turned(b), rows.with(rows.layout.sliced(0, row, 1)),
                  c.with(c.layout.sliced(0, row, 1)));
    return c;
  }
  constexpr std::int64_t items_per_unit = 8192;
  const std::int64_t length = std::min(
      std::max<std::int64_t>(m * n * depth / (items_per_unit * emit.target().compute_units), 64),
      depth);
  const std::int64_t parts = depth / length;
  const View sums = emit.allocate(a.dtype, {parts, m, n});
  launch_strided(emit, in_parts(a, 1, parts, length), in_parts(b, 0, parts, length), sums, {});
  const View c = launch_reduction(emit, {}, sums, {0}, a.dtype, a.dtype).with(Layout::dense({m, n}));
  if (const std::int64_t done = parts * length; done < depth) {
    launch_strided(emit, a.with(a.layout.sliced(1, done, depth - done)),
                   b.with(b.layout.sliced(0, done, depth - done)), c, {.accumulates = true});
  }
  return c;
}

bool streams_floats(Lowering& lowering) {
  constexpr std::int64_t min_elements = 1 << 14;
  const Extents shape = lowering.shape();
  const std::size_t large = has_few_columns(shape) ? 0 : 1;
  if (lowering.type().dtype != DType::float32 || lowering.storage() != DType::float32 ||
      lowering.factor_type() != DType::float32 || shape.size() != 2 ||
      lowering.facts(large).is_fixed ||
      product(lowering.operands()[large].shape).value() < min_elements)
    return false;
  // The usual kernels stream a right factor whose columns are contiguous.
  return large == 0 || (shape[0] <= few_rows && lowering.input(1).layout.strides.back() == 1);
}

}  // namespace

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
  const std::int32_t batches = to_int32(count_matrices(c));
  const std::int32_t m = to_int32(a.shape().end()[-2]);
  const std::int32_t n = to_int32(b.shape().back());
  const std::int32_t depth = to_int32(a.shape().back());
  visit_wide(c.dtype, [&]<class T>(T) {
    const auto make = [=, a = PendingMatrices(a), b = PendingMatrices(b), c = PendingMatrices(c),
                       target = emit.target()](Binder& bind) {
      const StridedProblem<T> p{a.template read<T>(bind),
                                b.template read<T>(bind),
                                c.template write<T>(bind),
                                batches,
                                m,
                                n,
                                depth,
                                static_cast<T>(options.scale),
                                options.accumulates,
                                options.is_lower};
      if (target.kernels == KernelFamily::cpu && depth > 0)
        return Launch(cpu::StridedProduct<T>(p, target.compute_units));
      if (target.kernels == KernelFamily::gpu && std::min({m, n, depth}) > few_rows)
        return Launch(gpu::StridedProduct<T>{p});
      return Launch(portable::StridedProduct<T>{p});
    };
    emit.launch(make, {2.0 * batches * m * n * depth});
  });
}

void fill_upper(Emitter& emit, const View& matrices, bool mirrors) {
  visit_wide(matrices.dtype, [&]<class T>(T) {
    emit.launch([=](Binder& bind) {
      return portable::FillUpper<T>{bind.write(matrices).as<T>(), Divisor(matrices.shape().back()),
                                    mirrors, static_cast<std::uint32_t>(matrices.layout.size())};
    });
  });
}

std::optional<View> multiply_strided(Lowering& lowering, const EpilogueSpec& epilogue) {
  Emitter& emit = lowering.emitter();
  const KernelFamily kernels = emit.target().kernels;
  const DType type = lowering.type().dtype;
  if (kernels == KernelFamily::portable || epilogue.operand_count() != 2 || epilogue.scale != 1 ||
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
  View c;
  if (kernels == KernelFamily::gpu && std::min(stacked[0], stacked[1]) <= few_rows) {
    c = has_few_columns(stacked) ? turned(stream_on_gpu(emit, turned(b), turned(a)))
                                 : stream_on_gpu(emit, a, b);
  } else {
    c = allocate_product(emit, type, stacked);
    const bool is_symmetric = a == turned(b);
    launch_strided(emit, a, b, c, {.is_lower = is_symmetric});
    if (is_symmetric) fill_upper(emit, c, true);
  }
  return c.with(c.layout.reshaped(shape).value());
}

}  // namespace syclone::ops
