// The Cholesky factor of dense matrices, and solving with dense triangles. Both sweep along the
// diagonal in place, and leave nearly all their work to products.
#include "ops/linalg/cholesky.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/portable/strided.hpp"
#include "ops/linalg/strided.hpp"

namespace syclone::ops {
namespace {

struct Range {
  std::int64_t first;
  std::int64_t end;

  [[nodiscard]] std::int64_t size() const { return end - first; }
};

View block(const View& matrices, Range rows, Range columns) {
  const std::int64_t last = matrices.layout.rank() - 1;
  return matrices.with(matrices.layout.sliced(last - 1, rows.first, rows.size())
                           .sliced(last, columns.first, columns.size()));
}

View reversed(const View& view, std::int64_t from_end) {
  const std::int64_t axis = view.layout.rank() - from_end;
  return view.with(view.layout.sliced(axis, view.shape()[axis] - 1, view.shape()[axis], -1));
}

/// Calls `finish(done)` for each narrow range in turn, and `update(done, later)` to take a finished
/// range out of those that follow. Ranges nest, so that most updates are deep.
template <class Finish, class Update>
void sweep(Range whole, const Finish& finish, const Update& update, std::int64_t width = 256) {
  constexpr std::int64_t narrow = 16;
  for (std::int64_t first = whole.first; first < whole.end; first += width) {
    const Range done{first, std::min(first + width, whole.end)};
    if (width == narrow) {
      finish(done);
    } else {
      sweep(done, finish, update, width / 4);
    }
    if (done.end < whole.end) update(done, Range{done.end, whole.end});
  }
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

void require_square(const ir::Type& a) {
  require(is_float(a.dtype) && a.rank() >= 2 && !differ(a.shape.back(), a.shape.end()[-2]),
          "expected square matrices of floats, but got ", a.dtype, a.shape);
}

Value triangle(Value x, bool lower, bool has_diagonal = true) {
  const double offset = has_diagonal ? 0 : lower ? -1 : 1;
  return invoke("Trilu", {x, x.graph().scalar(offset, DType::int64)},
                {{"upper", std::int64_t{!lower}}});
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
    const std::int64_t size = l.shape().back();
    const std::int32_t fault = emit.fault("the matrix is not positive definite");
    visit_wide(l.dtype, [&]<class T>(T) {
      const auto finish = [&](Range done) {
        emit.launch([=, corner = PendingMatrices(block(l, done, done))](Binder& bind) {
          return portable::FactorBlock<T>{corner.template write<T>(bind), to_int32(done.size()),
                                          bind.fault_flag(), fault,
                                          static_cast<std::uint32_t>(count_matrices(l))};
        });
        solve_block(emit, block(l, done, done), block(l, {done.end, size}, done), false, fault);
      };
      sweep({0, size}, finish, [&](Range done, Range later) {
        const Range below{later.first, size};
        const View right = block(l, later, done);
        launch_strided(emit, block(l, below, done), right.with(swap_last_axes(right.layout)),
                       block(l, below, later),
                       {.scale = -1, .accumulates = true, .is_lower = true});
      });
    });
    fill_upper(emit, l, false);
    return l;
  }

  /// With the symmetric P that has the lower triangle of L' seed, it is inverse(L') P inverse(L).
  /// An element below the diagonal stands for two of that matrix.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value turned = swap_last(p.result);
    const Value product = matmul(turned, triangle(p.seed(), true));
    const Value symmetric = triangle(product, true) + swap_last(triangle(product, true, false));
    const auto solve = [&](Value x) { return solve_dense_triangle(turned, x, false, false); };
    const Value both = solve(swap_last(solve(symmetric)));
    return {(triangle(both, true) + triangle(both, true, false)) * 0.5};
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
    const std::int64_t size = a.shape().back();
    const Range sides{0, x.shape().back()};
    const std::int32_t fault = emit.fault("the matrix is singular: it has a zero on the diagonal");
    // An upper triangle is a lower one, seen from its end.
    const auto place = [&](Range range) {
      return is_lower ? range : Range{size - range.end, size - range.first};
    };
    const auto finish = [&](Range done) {
      const View corner = block(a, place(done), place(done));
      const View part = block(x, place(done), sides);
      const View rows = part.with(swap_last_axes(part.layout));
      solve_block(emit, is_lower ? corner : reversed(reversed(corner, 1), 2),
                  is_lower ? rows : reversed(rows, 1), unit_diagonal, fault);
    };
    sweep({0, size}, finish, [&](Range done, Range later) {
      launch_strided(emit, block(a, place(later), place(done)), block(x, place(done), sides),
                     block(x, place(later), sides), {.scale = -1, .accumulates = true});
    });
    return x;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value a = p.operand(0);
    const Value adjoint = solve_dense_triangle(swap_last(a), p.seed(), !is_lower, unit_diagonal);
    return {triangle(sum_like(matmul(-adjoint, swap_last(p.result)), a), is_lower, !unit_diagonal),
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

Value solve_dense_triangle(Value a, Value b, bool lower, bool unit_diagonal) {
  return ir::make<SolveTriangle>({a, b}, lower, unit_diagonal);
}

}  // namespace syclone::ops
