// Complex linear systems, as real ones in which each number is the block [[re, -im], [im, re]].
// The blocks keep a triangle with a real diagonal a triangle, and a Hermitian matrix symmetric.
#include "ops/complex/functions.hpp"
#include "ops/linalg/sweep.hpp"

namespace syclone::ops::planar {
namespace {

/// The two take turns along an axis, which counts from the end.
Value interleave(Value even, Value odd, std::int64_t axis) {
  const std::int64_t first = even.rank() + axis;
  return merge(stack({even, odd}, first + 1), first, first + 2);
}

Value every_other(Value x, std::int64_t axis, std::int64_t first) {
  return slice(x, x.graph().integers({first}), extent(x, axis), {x.rank() + axis}, {2});
}

Value as_blocks(const Number& a) {
  return interleave(interleave(a.re, -a.im, -1), interleave(a.im, a.re, -1), -2);
}

Value from_rows(Value x) { return join({every_other(x, -2, 0), every_other(x, -2, 1)}); }

Number square_matrix(Value a) {
  const Number z = split(a);
  require_square(z.re.type());
  return z;
}

Value is_diagonal(Value a) { return equal(positions_along(a, -2), positions_along(a, -1)); }

Value define_cholesky(const Call& call) {
  const auto [re, im] = square_matrix(call[0]);
  const Value factor = invoke("syclone.Cholesky", {as_blocks({re, triangle_of(im, true, false)})});
  return conform(from_rows(every_other(factor, -1, 0)), call[0]);
}

/// A real matrix serves each part of the right side alone. `prepare` sees a complex one, and
/// columns.
auto solver(std::string_view name, void (*prepare)(const Call&, Number& a, Number& b) = nullptr) {
  return [name, prepare](const Call& call) {
    require(call.inputs.size() == 2, ir::no_complex);
    const auto solve = [&](Value a, Value b) { return call_real(name, call, {a, b}).front(); };
    Number b = split(call[1]);
    if (!is_complex(call[0].dtype())) return join({solve(call[0], b.re), solve(call[0], b.im)});
    const bool is_vector = call[1].rank() == 1;
    if (is_vector) b = {unsqueeze(b.re, {1}), unsqueeze(b.im, {1})};
    Number a = square_matrix(call[0]);
    require(b.re.rank() >= 2 && !differ(a.re.shape().back(), b.re.shape().end()[-2]),
            "the right side has the shape ", call[1].shape(), ", but the matrix ", a.re.shape());
    if (prepare != nullptr) prepare(call, a, b);
    const auto [re, im] = split(from_rows(solve(as_blocks(a), interleave(b.re, b.im, -2))));
    return is_vector ? join({squeeze(re, {-1}), squeeze(im, {-1})}) : join({re, im});
  };
}

/// Turns each equation so that its diagonal is real.
void straighten(const Call& call, Number& a, Number& b) {
  const bool lower = call.flag("lower", true);
  const bool is_unit = call.flag("unit_diagonal");
  a = {triangle_of(a.re, lower, !is_unit), triangle_of(a.im, lower, !is_unit)};
  if (is_unit) return;
  const Value on_diagonal = is_diagonal(a.re);
  const auto diagonal = [&](Value x) {
    return reduce(Fn::add, keep_if(on_diagonal, x), {x.rank() - 1});
  };
  const Number pivots{diagonal(a.re), diagonal(a.im)};
  const Value length = magnitude(pivots);
  const Value divisor = select(equal(length, like(length, 0)), like(length, 1), length);
  const Number turn = conjugate({pivots.re / divisor, pivots.im / divisor});
  a = turn * a;
  a.im = triangle_of(a.im, lower, false);
  b = turn * b;
}

[[maybe_unused]] const bool has_solves = ir::register_complex_operators({
    {"syclone.Cholesky", define_cholesky},
    {"syclone.Solve", solver("syclone.Solve")},
    {"syclone.SolveTriangular", solver("syclone.SolveTriangular", straighten)},
});

}  // namespace
}  // namespace syclone::ops::planar
