#include "ops/reduce/reduction.hpp"

#include <algorithm>
#include <numeric>

#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/reduce/portable/reduce.hpp"
#include "ops/reduce/reducer.hpp"

namespace syclone::ops {
namespace {

using Kind = PartialSumProblem::Kind;

/// Null if the portable kernel reduces values of this type.
const Reducer* find_reducer(const Target& target, DType type) {
  return computes_in_float(type) ? tuned_reducer(target) : nullptr;
}

View reduce_once(Emitter& emit, const ReduceProblem& outline, const View& x, DType type,
                 DType storage) {
  const Target& target = emit.target();
  View result = emit.allocate(storage, {outline.outer, outline.inner});
  if (type == DType::float64 && target.is_tuned() && outline.fn == Fn::add && !outline.mean &&
      outline.inner == 1 && x.layout.size() > 0) {
    const View rows = x.with(x.layout.reshaped({outline.outer, outline.length}).value());
    DotsLauncher(emit, outline.outer, outline.length, type)
        .launch(emit, rows, std::nullopt, result);
    return result;
  }
  if (x.layout.size() > 0 && tuned_fold(target, emit, outline, type, x, result)) return result;
  visit_arithmetic(type == DType::boolean ? DType::uint64 : type, [&]<class T>(T) {
    emit.launch([=, reducer = find_reducer(target, type)](Binder& bind) {
      ReduceProblem problem = outline;
      problem.input = bind.read(x);
      problem.output = bind.write(result);
      auto tuned = reducer != nullptr ? reducer->reduce(target, problem) : std::nullopt;
      return tuned ? *std::move(tuned) : Launch(portable::Reduce<T>{problem});
    });
  });
  return result;
}

/// Gives [outer, sums, inner].
View sum_in_parts(Emitter& emit, PartialSumProblem outline, const View& x,
                  const std::optional<View>& factors, DType storage = DType::float32) {
  const Target& target = emit.target();
  const Reducer* reducer = tuned_reducer(target);
  outline.part_rows = reducer->part_rows(target, outline);
  const View partial =
      emit.allocate(DType::float32,
                    {outline.outer, outline.parts(), std::int64_t{outline.sums()} * outline.inner});
  emit.launch([=](Binder& bind) {
    PartialSumProblem problem = outline;
    problem.input = bind.read(x);
    if (factors) problem.factors = bind.read(*factors);
    problem.partial = bind.write(partial).as<float>();
    return reducer->partial_sums(target, problem);
  });
  return outline.parts() == 1 ? make_dense(emit, partial, storage)
                              : launch_reduction(emit, {}, partial, {1}, DType::float32, storage);
}

/// A sum by way of `sum_in_parts`, where that pays. A long row counts as rows of a matrix.
std::optional<View> sum_columns(Emitter& emit, const Reducer& reducer, const ReduceProblem& p,
                                const View& x, const std::optional<View>& factors, DType storage) {
  constexpr std::int32_t long_row = 1 << 16;
  constexpr std::int32_t row_width = 256;
  const std::int32_t width =
      p.inner == 1 && p.length >= long_row ? std::gcd(p.length, row_width) : 1;
  const PartialSumProblem outline{.kind = factors ? Kind::products : Kind::plain,
                                  .outer = p.outer,
                                  .length = p.length / width,
                                  .inner = p.inner * width,
                                  .scale = p.mean ? 1 / static_cast<float>(p.length) : 1};
  if (!reducer.gains_from_partial_sums(outline)) return std::nullopt;
  if (width == 1) return sum_in_parts(emit, outline, x, factors, storage);
  const View sums = sum_in_parts(emit, outline, x, factors);
  return reduce_once(emit, {.outer = p.outer, .length = width, .inner = 1}, sums, DType::float32,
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

constinit decltype(tuned_reducer) tuned_reducer;
constinit decltype(tuned_fold) tuned_fold;

View launch_reduction(Emitter& emit, const Reduction& reduction, const View& given,
                      const Axes& axes, DType type, DType storage,
                      const std::optional<View>& given_factors) {
  const Reducer* reducer = find_reducer(emit.target(), type);
  const auto input_type = reducer != nullptr ? reducer->input_type() : std::nullopt;

  // Long rows are reduced where they lie, which leaves little to rearrange for the other axes.
  constexpr std::int64_t long_row = 32;
  Axes trailing;
  for (auto axis = given.layout.rank() - 1; std::ranges::binary_search(axes, axis); --axis)
    trailing.insert(trailing.begin(), axis);
  if (reducer != nullptr && !trailing.empty() && trailing != axes && given.layout.is_dense() &&
      given.layout.axes(trailing.front(), given.layout.rank()).size() >= long_row) {
    const View rows =
        launch_reduction(emit, reduction, given, trailing, type, DType::float32, given_factors);
    return launch_reduction(emit, reduction, rows,
                            Axes(axes.begin(), axes.end() - std::ssize(trailing)), type, storage);
  }

  // The reduced axes are brought together where the last of them is.
  Axes order = all_axes(given.layout.rank());
  std::stable_partition(order.begin(), order.begin() + axes.back() + 1,
                        [&](std::int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  const auto arrange = [&](const View& view) {
    return make_dense(emit, view.with(view.layout.transposed(order)),
                      input_type.value_or(view.dtype));
  };
  View x = arrange(given);
  const auto factors = !given_factors           ? std::nullopt
                       : given_factors == given ? std::optional(x)
                                                : arrange(*given_factors);
  const auto count = [&](std::int64_t first, std::int64_t last) {
    return to_int32(x.layout.axes(first, last).size());
  };
  const std::int64_t first = axes.back() + 1 - std::ssize(axes);
  ReduceProblem outline{.fn = reduction.fn,
                        .mean = reduction.mean,
                        .outer = count(0, first),
                        .length = count(first, axes.back() + 1),
                        .inner = count(axes.back() + 1, x.layout.rank())};
  Extents shape = given.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;

  if (reducer != nullptr && reduction.fn == Fn::add) {
    if (const auto sums = sum_columns(emit, *reducer, outline, x, factors, storage))
      return sums->with(Layout::dense(shape));
  }
  if (factors) x = multiply(emit, x, *factors, type);
  const std::int32_t parts = reducer != nullptr ? reducer->count_parts(emit.target(), outline) : 1;
  if (parts > 1) {
    ReduceProblem each = outline;
    each.outer *= parts;
    each.length /= parts;
    x = reduce_once(emit, each, x, type, DType::float32);
    outline.length = parts;
  }
  return reduce_once(emit, outline, x, type, storage).with(Layout::dense(shape));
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
