#include "ops/linalg/cholesky.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/portable/strided.hpp"
#include "ops/linalg/strided.hpp"

namespace syclone::ops {
namespace {

View reversed(const View& view, std::int64_t from_end) {
  const std::int64_t axis = view.layout.rank() - from_end;
  return view.with(view.layout.sliced(axis, view.shape()[axis] - 1, view.shape()[axis], -1));
}

/// The right sides are rows.
void solve_block(Emitter& emit, const View& triangles, const View& sides, bool unit_diagonal,
                 std::int32_t fault) {
  if (sides.layout.size() == 0) return;
  const std::int32_t size = to_int32(sides.shape().back());
  const auto each = static_cast<std::uint32_t>(sides.shape().end()[-2]);
  const auto count = static_cast<std::uint32_t>(sides.layout.size() / size);
  visit_wide(sides.dtype, [&]<class T>(T) {
    emit.launch([=, l = PendingMatrices(triangles), x = PendingMatrices(sides)](Binder& bind) {
      return portable::SolveBlock<T>{l.template read<T>(bind),
                                     x.template write<T>(bind),
                                     size,
                                     each,
                                     unit_diagonal,
                                     bind.fault_flag(),
                                     fault,
                                     count};
    });
  });
}

void factor_in_panels(Emitter& emit, const View& l, std::int32_t fault) {
  const std::int64_t size = l.shape().back();
  const auto finish = [&](Span done) {
    visit_wide(l.dtype, [&]<class T>(T) {
      emit.launch([=, corner = PendingMatrices(block_of(l, done, done))](Binder& bind) {
        return portable::FactorBlock<T>{corner.template write<T>(bind), to_int32(done.size()),
                                        bind.fault_flag(), fault,
                                        static_cast<std::uint32_t>(count_matrices(l))};
      });
    });
    solve_block(emit, block_of(l, done, done), block_of(l, {done.end, size}, done), false, fault);
  };
  sweep({0, size}, usual_panel, finish,
        [&](Span done, Span later) { update_factor(emit, l, done, later); });
}

struct Cholesky final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    require_square(operands[0]);
    return {operands[0].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    View l = emit.allocate(wide_type(lowering.type().dtype), lowering.shape());
    copy(emit, lowering.input(0), l);
    const std::int32_t fault = emit.fault("the matrix is not positive definite");
    if (!tuned_cholesky(emit.target(), emit, l, fault)) factor_in_panels(emit, l, fault);
    fill_upper(emit, l, false);
    return l;
  }

  /// With the symmetric P that has the lower triangle of L' seed, it is inverse(L') P inverse(L).
  /// An element below the diagonal stands for two of that matrix.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value turned = swap_last(p.result);
    const Value product = matmul(turned, triangle_of(p.seed(), true));
    const Value symmetric =
        triangle_of(product, true) + swap_last(triangle_of(product, true, false));
    const auto solve = [&](Value x) { return solve_dense_triangle(turned, x, false, false); };
    const Value both = solve(swap_last(solve(symmetric)));
    return {(triangle_of(both, true) + triangle_of(both, true, false)) * 0.5};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }
};

/// Operands: the triangles, and the right sides as columns.
struct SolveTriangle final : ir::Op {
  SolveTriangle(bool lower, bool unit_diagonal) : is_lower(lower), unit_diagonal(unit_diagonal) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& a = operands[0];
    const ir::Type& b = operands[1];
    require_square(a);
    require(b.dtype == a.dtype && b.rank() >= 2 && !differ(a.shape.back(), b.shape.end()[-2]),
            "the right side is ", b.dtype, b.shape, ", but the matrix is ", a.dtype, a.shape);
    return {a.dtype, multiplied_shape(a, b)};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    View x = allocate_product(emit, wide_type(lowering.type().dtype), lowering.shape());
    copy(emit, lowering.input(1), x);
    const View given = lowering.input(0);
    const View a = for_all_batches(
        given.dtype == x.dtype ? given : dense_input(lowering, 0, x.dtype), x.shape());
    launch_triangle_solve(emit, a, x, is_lower, unit_diagonal);
    return x;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value a = p.operand(0);
    const Value adjoint = solve_dense_triangle(swap_last(a), p.seed(), !is_lower, unit_diagonal);
    return {
        triangle_of(sum_like(matmul(-adjoint, swap_last(p.result)), a), is_lower, !unit_diagonal),
        sum_like(adjoint, p.operand(1))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return batch.by_broadcasting();
  }

  bool is_lower;
  bool unit_diagonal;
};

[[maybe_unused]] const bool has_cholesky_operators = ir::register_operators({
    {"syclone.Cholesky", [](const Call& call) { return ir::make<Cholesky>({call[0]}); }},
});

}  // namespace

constinit decltype(tuned_cholesky) tuned_cholesky;

void update_factor(Emitter& emit, const View& l, Span done, Span later) {
  const Span below{later.first, l.shape().back()};
  launch_strided(emit, block_of(l, below, done), turned(block_of(l, later, done)),
                 block_of(l, below, later), {.scale = -1, .accumulates = true, .is_lower = true});
}

void launch_triangle_solve(Emitter& emit, const View& a, const View& x, bool lower,
                           bool unit_diagonal) {
  const std::int64_t size = a.shape().back();
  const Span sides{0, x.shape().back()};
  const std::int32_t fault = emit.fault("the matrix is singular: it has a zero on the diagonal");
  // An upper triangle is a lower one, seen from its end.
  const auto place = [&](Span span) {
    return lower ? span : Span{size - span.end, size - span.first};
  };
  const auto finish = [&](Span done) {
    const View corner = block_of(a, place(done), place(done));
    const View rows = turned(block_of(x, place(done), sides));
    solve_block(emit, lower ? corner : reversed(reversed(corner, 1), 2),
                lower ? rows : reversed(rows, 1), unit_diagonal, fault);
  };
  sweep({0, size}, usual_panel, finish, [&](Span done, Span later) {
    launch_strided(emit, block_of(a, place(later), place(done)), block_of(x, place(done), sides),
                   block_of(x, place(later), sides), {.scale = -1, .accumulates = true});
  });
}

Value solve_dense_triangle(Value a, Value b, bool lower, bool unit_diagonal) {
  return ir::make<SolveTriangle>({a, b}, lower, unit_diagonal);
}

}  // namespace syclone::ops
