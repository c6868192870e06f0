// The vocabulary in which operators are written as compositions of others.
#pragma once

#include <initializer_list>
#include <vector>

#include "ir/registry.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/view.hpp"
#include "ops/reduce/reduce.hpp"

namespace syclone::ops {

using ir::Call;
using ir::invoke;
using ir::MaxInputs;

/// One size, or an int64 vector of them.
struct Sizes {
  // NOLINTBEGIN(google-explicit-constructor): a shape mixes both freely.
  Sizes(std::int64_t size) : size(size) {}
  Sizes(int size) : size(size) {}
  Sizes(Value list) : list(list) {}
  // NOLINTEND(google-explicit-constructor)

  std::int64_t size = 0;
  Value list;
};

/// An int64 vector of all the parts.
Value list_of(ir::Graph& graph, const std::vector<Sizes>& parts);

/// An axis's size, as a vector of one. Axes may count from the end, here and below.
Value extent(Value x, std::int64_t axis);

Value reshape_to(Value x, const std::vector<Sizes>& parts);
Value filled(ir::Graph& graph, double number, DType dtype, const std::vector<Sizes>& parts);
inline Value zeros_like(Value x) { return expand(like(x, 0), shape_of(x)); }

/// `gradient`, or if that is null, zeros like `x`.
inline Value or_zeros(Value gradient, Value x) { return gradient ? gradient : zeros_like(x); }

/// How many elements `x` has along `axes`, as a scalar of its own type.
Value count_along(Value x, const Axes& axes);

/// A value of one element, without its axes.
inline Value as_scalar(Value x) { return x.rank() == 0 ? x : reshape_to(x, {}); }
inline Value flatten(Value x) { return merge(x, 0, x.rank()); }

/// Replaces an axis with axes of the given sizes.
Value split_axis(Value x, std::int64_t axis, const std::vector<Sizes>& parts);

/// A vector, shaped to broadcast along `axis` of a tensor of this rank.
Value along(Value vector, std::int64_t axis, std::int64_t rank);

/// The positions from `start` up to but not including `end`.
Value narrow(Value x, std::int64_t axis, const Sizes& start, const Sizes& end);

/// One position, without its axis.
Value pick(Value x, std::int64_t axis, std::int64_t position);
Value flip(Value x, std::int64_t axis);
Value pad_axis(Value x, std::int64_t axis, const Sizes& before, const Sizes& after,
               double filler = 0);
Value join(const std::vector<Value>& parts, std::int64_t axis);

/// Joins along a new axis.
Value stack(const std::vector<Value>& parts, std::int64_t axis);

/// 0, 1, ... below `count`, in int64.
Value iota(Value count);

/// Each position along an axis of `x`, shaped to broadcast against it.
Value positions_along(Value x, std::int64_t axis);

Value gather(Value x, Value indices, std::int64_t axis);

/// Adds `updates` to the slices of `x` that `gather` would take.
Value add_slices(Value x, Value indices, Value updates, std::int64_t axis);

inline Value matmul(Value a, Value b) { return invoke("MatMul", {a, b}); }

inline Value swap_last(Value x) { return move_axis(x, -1, -2); }

/// Sums over `axes`, and drops them.
inline Value sum(Value x, const Axes& axes) { return squeeze(reduce(Fn::add, x, axes), axes); }
Value cumulate(Fn fn, Value x, std::int64_t axis, bool exclusive = false);

/// The coordinates of the true elements, in row-major order, as [axis, element].
Value find_true(Value mask);

/// The positions of the true elements of a vector.
inline Value compact(Value mask) { return squeeze(find_true(mask), {0}); }

/// Each coordinate of row-major positions in `shape`, outermost first.
std::vector<Value> unravel(Value positions, Value shape);

/// The positions of the first `keep` along the last but one axis, in the stable order of the keys
/// that lie along the last.
Value sort_positions(Value keys, Value keep, bool descending);

inline Value less(Value a, Value b) { return apply(Fn::less, {a, b}); }
inline Value less_equal(Value a, Value b) { return apply(Fn::less_equal, {a, b}); }
inline Value equal(Value a, Value b) { return apply(Fn::equal, {a, b}); }
inline Value minimum(Value a, Value b) { return apply(Fn::minimum, {a, b}); }
inline Value maximum(Value a, Value b) { return apply(Fn::maximum, {a, b}); }
inline Value clamp(Value x, Value lowest, Value highest) {
  return minimum(maximum(x, lowest), highest);
}
inline Value both(Value a, Value b) { return minimum(a, b); }
inline Value either(Value a, Value b) { return maximum(a, b); }

/// `x` where `condition`, of the same type, is not zero.
inline Value when(Value condition, Value x) { return apply(Fn::when, {condition, x}); }
inline Value keep_if(Value condition, Value x) { return select(condition, x, like(x, 0)); }

/// float64 for float64, and else float32.
inline DType wide_type(DType type) { return type == DType::float64 ? type : DType::float32; }
inline Value widen(Value x) { return cast(x, wide_type(x.dtype())); }
inline Value as_float(Value x) { return cast(x, DType::float32); }

/// Throws `Error` unless the call's input is there and has this rank.
Value input_of_rank(const Call& call, std::size_t index, std::int64_t rank);

/// Builds another operator with the call's attributes, and with `more` of them.
Values delegate(const Call& call, std::string_view name, const Values& inputs,
                ir::Attributes more = {});

/// A string attribute, which must be one of `options`. The first is the default.
std::string choice(const Call& call, const std::string& name,
                   std::initializer_list<std::string_view> options);

/// An attribute that names an element type.
DType type_attribute(const Call& call, const std::string& name, DType fallback);

}  // namespace syclone::ops
