#include "ops/reduce/statistics.hpp"

#include "ops/build.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::ops {

Value find_pivot(Value x, const Axes& axes) {
  Value first = x;
  Axes open;
  for (const std::int64_t axis : normalize_axes(axes, x.rank())) {
    first = narrow(first, axis, 0, 1);
    if (first.shape()[axis] != 1) open.push_back(axis);
  }
  // An axis that may be empty has an extent of one only after a fold.
  first = reduce(Fn::add, first, open);
  const Value average = mean(x, axes);
  const Value is_poor =
      less(apply(Fn::abs, {average}) * pivot_reach, apply(Fn::abs, {first - average}));
  return invoke("syclone.StopGradient", {select(is_poor, average, first)});
}

Value centre(Value x, const Axes& axes) {
  const Value differences = x - find_pivot(x, axes);
  return differences - mean(differences, axes);
}

bool is_pivoted(Value x) {
  if (!is(x, Fn::sub)) return false;
  Value pivot = x.input(1);
  while (pivot.node().op->only_moves()) pivot = pivot.input(0);
  return is(pivot, Fn::select) && averaged_axes(pivot.input(1));
}

Value norm_from_powers(Value sum, double p) {
  // The root's slope at zero is infinite, and would make NaN of a seed of zero.
  const Value is_zero = equal(sum, like(sum, 0));
  const Value safe = select(is_zero, like(sum, 1), sum);
  return select(is_zero, like(sum, 0),
                p == 2 ? apply(Fn::sqrt, {safe}) : apply(Fn::pow, {safe, like(sum, 1 / p)}));
}

}  // namespace syclone::ops
