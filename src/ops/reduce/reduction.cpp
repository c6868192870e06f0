#include "ops/reduce/reduction.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels.hpp"
#include "backends/gpu/training.hpp"
#include "ops/reduce/portable/reduce.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

using Kind = PartialSumProblem::Kind;

/// Into how many equal parts a long fold is cut so that all threads get one.
std::int32_t count_parts(const ReduceProblem& p, int threads) {
  constexpr std::int64_t min_part_elements = 1 << 13;
  const std::int64_t items = std::int64_t{p.outer} * ceil_div(p.inner, cpu::Reduce::strip);
  // Narrow strips of long rows are also slow to read, and short parts keep them in the cache.
  const std::int64_t size = std::int64_t{p.length} * p.inner;
  const std::int64_t wanted =
      std::max<std::int64_t>(4 * threads / items, p.inner > 1 ? size >> 16 : 1);
  auto parts = std::min<std::int64_t>({wanted, size / min_part_elements, p.length / 64});
  while (parts > 1 && p.length % parts != 0) --parts;
  return static_cast<std::int32_t>(std::max<std::int64_t>(parts, 1));
}

/// Each of its work-items folds in one run, whose rounding error grows with its length. The
/// portable kernel folds in blocks.
bool suits_column_kernel(std::int32_t length) {
  constexpr std::int32_t max_run = 1024;
  return gpu::ReduceColumns::slices <= length && length <= max_run * gpu::ReduceColumns::slices;
}

View fold_once(Emitter& emit, const ReduceProblem& outline, const View& x, DType type,
               DType storage) {
  const Target target = emit.target();
  const KernelFamily kernels = computes_in_float(type) ? target.kernels : KernelFamily::portable;
  View result = emit.allocate(storage, {outline.outer, outline.inner});
  const auto problem = [=](Binder& bind) {
    ReduceProblem bound = outline;
    bound.input = bind.read(x);
    bound.output = bind.write(result);
    return bound;
  };
  if (type == DType::float64 && target.kernels != KernelFamily::portable && outline.fn == Fn::add &&
      !outline.mean && outline.inner == 1 && x.layout.size() > 0) {
    const View rows = x.with(x.layout.reshaped({outline.outer, outline.length}).value());
    DotsLauncher(emit, outline.outer, outline.length, type)
        .launch(emit, rows, std::nullopt, result);
  } else if (kernels == KernelFamily::cpu) {
    emit.launch([=](Binder& bind) { return cpu::Reduce(problem(bind), target.compute_units); });
  } else if (kernels == KernelFamily::gpu && outline.inner == 1) {
    emit.launch([=](Binder& bind) { return gpu::ReduceRows{problem(bind)}; });
  } else if (kernels == KernelFamily::gpu && outline.inner % gpu::quad == 0 &&
             suits_column_kernel(outline.length)) {
    emit.launch([=](Binder& bind) { return gpu::ReduceColumns{problem(bind)}; });
  } else {
    visit_arithmetic(type == DType::boolean ? DType::uint64 : type, [&]<class T>(T) {
      emit.launch([=](Binder& bind) { return portable::Reduce<T>{problem(bind)}; });
    });
  }
  return result;
}

/// Parts are many enough to fill the device, and short enough to keep the rounding error small.
std::int32_t choose_part_rows(const PartialSumProblem& p, const Target& target) {
  constexpr std::int64_t max_run = 256;
  const std::int64_t rows = std::int64_t{p.outer} * p.length;
  const std::int64_t room = std::int64_t{4} * target.compute_units;
  if (target.kernels == KernelFamily::cpu)
    return to_int32(std::clamp<std::int64_t>(ceil_div(rows, room), 16, max_run));
  const gpu::PartialSums kernel{p};
  const std::int64_t slices = gpu::PartialSums::group_size / gpu::PartialSums::strip_quads(p.inner);
  const std::int64_t turn = slices * gpu::PartialSums::in_flight;
  return to_int32(
      std::min(round_up(ceil_div(rows * kernel.strips(), room), turn), max_run * slices));
}

/// Gives [outer, sums, inner] in float32.
View sum_in_parts(Emitter& emit, PartialSumProblem outline, const View& x,
                  const std::optional<View>& factors) {
  const Target target = emit.target();
  outline.part_rows = choose_part_rows(outline, target);
  const View partial =
      emit.allocate(DType::float32,
                    {outline.outer, outline.parts(), std::int64_t{outline.sums()} * outline.inner});
  const auto problem = [=](Binder& bind) {
    PartialSumProblem bound = outline;
    bound.input = bind.read(x);
    if (factors) bound.factors = bind.read(*factors);
    bound.partial = bind.write(partial).as<float>();
    return bound;
  };
  if (target.kernels == KernelFamily::cpu) {
    emit.launch(
        [=](Binder& bind) { return cpu::PartialSums(problem(bind), target.compute_units); });
  } else {
    emit.launch([=](Binder& bind) { return gpu::PartialSums{problem(bind)}; });
  }
  return outline.parts() == 1 ? partial
                              : launch_reduction(emit, {}, partial, {1}, DType::float32, DType::float32);
}

/// A sum by way of `sum_in_parts`, where that pays. A long row counts as rows of a matrix.
std::optional<View> sum_columns(Emitter& emit, const ReduceProblem& p, const View& x,
                                const std::optional<View>& factors, DType storage) {
  constexpr std::int32_t long_column = 512;
  constexpr std::int32_t long_row = 1 << 16;
  constexpr std::int32_t row_width = 256;
  const bool on_gpu = emit.target().kernels == KernelFamily::gpu;
  const std::int32_t width =
      p.inner == 1 && p.length >= long_row ? std::gcd(p.length, row_width) : 1;
  const PartialSumProblem outline{.kind = factors ? Kind::products : Kind::plain,
                                  .outer = p.outer,
                                  .length = p.length / width,
                                  .inner = p.inner * width,
                                  .scale = p.mean ? 1 / static_cast<float>(p.length) : 1};
  const bool pays = factors ? outline.length > 1 : on_gpu && outline.length > long_column;
  if (!pays || outline.inner < gpu::quad || (on_gpu && outline.inner % gpu::quad != 0))
    return std::nullopt;
  const View sums = sum_in_parts(emit, outline, x, factors);
  if (width == 1) return make_dense(emit, sums, storage);
  return fold_once(emit, {.outer = p.outer, .length = width, .inner = 1}, sums, DType::float32,
                   storage);
}

/// A vector of float32 for each result, as long as the matrix is wide. Zeros if it has no rows.
template <std::size_t Results>
std::array<View, Results> allocate_per_column(Emitter& emit, const View& matrix) {
  std::array<View, Results> results;
  for (View& result : results) {
    result = emit.allocate(DType::float32, {matrix.shape()[1]});
    if (matrix.shape()[0] == 0) copy(emit, zero(emit, DType::float32), result);
  }
  return results;
}

View sum_moments(Emitter& emit, const View& matrix, const std::optional<View>& weights,
                 float scale) {
  return sum_in_parts(emit,
                      {.kind = Kind::moments,
                       .outer = 1,
                       .length = to_int32(matrix.shape()[0]),
                       .inner = to_int32(matrix.shape()[1]),
                       .scale = scale},
                      matrix, weights);
}

View multiply(Emitter& emit, const View& a, const View& b, DType type) {
  static const Program program = compile(Expression::call(Fn::mul, 2)).value();
  View products = emit.allocate(type == DType::float64 ? type : DType::float32, a.shape());
  launch_map(emit, program, type, {a, b}, products);
  return products;
}

}  // namespace

View launch_reduction(Emitter& emit, const Reduction& fold, const View& given, const Axes& axes,
                 DType type, DType storage, const std::optional<View>& given_factors) {
  const Target target = emit.target();
  const bool is_tuned = computes_in_float(type) && target.kernels != KernelFamily::portable;
  const bool on_cpu = is_tuned && target.kernels == KernelFamily::cpu;

  // The folded axes are brought together where the last of them is.
  Axes order = all_axes(given.layout.rank());
  std::stable_partition(order.begin(), order.begin() + axes.back() + 1,
                        [&](std::int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  const auto arrange = [&](const View& view) {
    return make_dense(emit, view.with(view.layout.transposed(order)),
                      on_cpu ? DType::float32 : view.dtype);
  };
  View x = arrange(given);
  const auto factors = !given_factors           ? std::nullopt
                       : given_factors == given ? std::optional(x)
                                                : arrange(*given_factors);
  const auto count = [&](std::int64_t first, std::int64_t last) {
    return to_int32(x.layout.axes(first, last).size());
  };
  const std::int64_t first = axes.back() + 1 - std::ssize(axes);
  ReduceProblem outline{.fn = fold.fn,
                        .mean = fold.mean,
                        .outer = count(0, first),
                        .length = count(first, axes.back() + 1),
                        .inner = count(axes.back() + 1, x.layout.rank())};
  Extents shape = given.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;

  if (is_tuned && fold.fn == Fn::add) {
    if (const auto sums = sum_columns(emit, outline, x, factors, storage))
      return sums->with(Layout::dense(shape));
  }
  if (factors) x = multiply(emit, x, *factors, type);
  if (const std::int32_t parts = on_cpu ? count_parts(outline, target.compute_units) : 1;
      parts > 1) {
    ReduceProblem each = outline;
    each.outer *= parts;
    each.length /= parts;
    x = fold_once(emit, each, x, type, DType::float32);
    outline.length = parts;
  }
  return fold_once(emit, outline, x, type, storage).with(Layout::dense(shape));
}

std::array<View, 3> launch_moments(Emitter& emit, const View& matrix) {
  const std::int64_t rows = matrix.shape()[0];
  const auto results = allocate_per_column<3>(emit, matrix);
  if (rows == 0) return results;
  const View sums = sum_moments(emit, matrix, std::nullopt, 1 / static_cast<float>(rows));
  emit.launch([=](Binder& bind) {
    return portable::FinishMoments{bind.read(matrix),
                                   rows,
                                   bind.read(sums).as<float>(),
                                   bind.write(results[0]).as<float>(),
                                   bind.write(results[1]).as<float>(),
                                   bind.write(results[2]).as<float>(),
                                   static_cast<std::uint32_t>(matrix.shape()[1])};
  });
  return results;
}

std::array<View, 2> launch_weighted_sums(Emitter& emit, const View& matrix, const View& weights,
                                         const View& centres) {
  const std::int64_t rows = matrix.shape()[0];
  const auto results = allocate_per_column<2>(emit, matrix);
  if (rows == 0) return results;
  const View sums = sum_moments(emit, matrix, weights, 1);
  emit.launch([=](Binder& bind) {
    return portable::FinishWeightedSums{bind.read(matrix),
                                        rows,
                                        bind.read(sums).as<float>(),
                                        bind.read(centres).as<float>(),
                                        bind.write(results[0]).as<float>(),
                                        bind.write(results[1]).as<float>(),
                                        static_cast<std::uint32_t>(matrix.shape()[1])};
  });
  return results;
}

}  // namespace syclone::ops
