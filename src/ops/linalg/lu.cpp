#include "ops/linalg/lu.hpp"

#include "ops/linalg/cholesky.hpp"
#include "ops/linalg/matmul.hpp"

namespace syclone::ops {
namespace {

/// The rows of `x` that `rows` name. The batch axes broadcast.
Value take_rows(Value x, Value rows) {
  const Value column = unsqueeze(rows, {-1});
  const Value all = expand(x, shape_of(column));
  return invoke("GatherElements", {all, expand(column, shape_of(all))},
                {{"axis", std::int64_t{-2}}});
}

Value unit_lower(Value packed) {
  return select(equal(positions_along(packed, -2), positions_along(packed, -1)), like(packed, 1),
                triangle_of(packed, true, false));
}

/// Its results are both factors in one matrix, without the lower one's diagonal of ones, and then
/// `PivotPanel`'s order and places.
struct LuFactors final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& a = operands[0];
    require_square(a);
    const ir::Type rows{DType::int64, {a.shape.begin(), a.shape.end() - 1}};
    return {.items = {{a.dtype, a.shape}, rows, rows}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View given = lowering.input(0);
    const Extents rows(given.shape().begin(), given.shape().end() - 1);
    const View a = turned(emit.allocate(wide_type(lowering.operands()[0].dtype), given.shape()));
    const View pivots = emit.allocate(DType::int32, rows);
    const View places = emit.allocate(DType::int64, rows);
    View order = emit.allocate(DType::int64, rows);
    const std::int32_t size = a.layout.size() == 0 ? 0 : to_int32(rows.back());
    copy(emit, given, a);
    const auto finish = [&](Span done) {
      visit_wide(a.dtype, [&]<class T>(T) {
        emit.launch([=, target = emit.target()](Binder& bind) {
          return tuned_pivot_panel<T>.or_portable(
              target, {bind.write(a).as<T>(), bind.write(pivots).as<std::int32_t>(),
                       bind.write(order).as<std::int64_t>(), bind.write(places).as<std::int64_t>(),
                       size, to_int32(done.first), to_int32(done.end),
                       static_cast<std::uint32_t>(count_matrices(a))});
        });
        if (done.size() == size) return;
        emit.launch([=](Binder& bind) {
          return portable::SwapRows<T>{
              bind.write(a).as<T>(), bind.read(pivots).as<std::int32_t>(),
              Divisor(size),         to_int32(done.first),
              to_int32(done.end),    static_cast<std::uint32_t>(pivots.layout.size())};
        });
      });
    };
    sweep({0, size}, usual_panel, finish, [&](Span done, Span later) {
      const Span below{done.end, size};
      launch_triangle_solve(emit, block_of(a, done, done), block_of(a, done, later), true, true);
      launch_strided(emit, block_of(a, below, done), block_of(a, done, later),
                     block_of(a, below, later), {.scale = -1, .accumulates = true});
    });
    lowering.give_item(0, a);
    lowering.give_item(1, order);
    lowering.give_item(2, places);
    return order;
  }

  /// The permuted matrix's is inverse(L') (L' seed below the diagonal, and else seed U')
  /// inverse(U').
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Values results = ir::results_of(p.result);
    const Value packed = results[0];
    const Value middle =
        triangle_of(matmul(swap_last(unit_lower(packed)), triangle_of(p.seed(), true, false)), true,
                    false) +
        triangle_of(matmul(triangle_of(p.seed(), false), swap_last(triangle_of(packed, false))),
                    false);
    const Value halfway = solve_dense_triangle(swap_last(packed), middle, false, true);
    return {take_rows(swap_last(solve_dense_triangle(packed, swap_last(halfway), false, false)),
                      results[2])};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }
};

/// Operands: the matrices, the right sides as columns, and the results of `LuFactors`. A gradient
/// takes one more solve with those, and none goes through them.
struct SolveFactored final : ir::FusedOp {
  explicit SolveFactored(bool transposes) : transposes(transposes) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& a = operands[0];
    const ir::Type& b = operands[1];
    require(b.dtype == a.dtype && b.rank() >= 2 && !differ(a.shape.back(), b.shape.end()[-2]),
            "the right side is ", b.dtype, b.shape, ", but the matrix is ", a.dtype, a.shape);
    return {a.dtype, multiplied_shape(a, b)};
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value packed = transposes ? swap_last(operands[2]) : operands[2];
    const Value b = transposes ? operands[1] : take_rows(operands[1], operands[3]);
    const Value x = solve_dense_triangle(packed, solve_dense_triangle(packed, b, true, !transposes),
                                         false, transposes);
    return transposes ? take_rows(x, operands[4]) : x;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    Values operands = p.result.inputs();
    operands[1] = p.seed();
    const Value adjoint = ir::make<SolveFactored>(operands, !transposes);
    const Value outer =
        transposes ? matmul(p.result, swap_last(-adjoint)) : matmul(-adjoint, swap_last(p.result));
    return {sum_like(outer, p.operand(0)), sum_like(adjoint, p.operand(1))};
  }

  bool transposes;
};

/// The outputs p, l and u have a == l[p] @ u.
Values define_lu(const Call& call) {
  const Values results = ir::results_of(ir::make<LuFactors>({call[0]}));
  return {results[2], unit_lower(results[0]), triangle_of(results[0], false)};
}

[[maybe_unused]] const bool has_lu_operators = ir::register_operators({{"syclone.LU", define_lu}});

}  // namespace

Value solve_dense(Value a, Value b) {
  if (b.rank() == 1) return squeeze(solve_dense(a, unsqueeze(b, {1})), {-1});
  const Values factors = ir::results_of(ir::make<LuFactors>({a}));
  return ir::make<SolveFactored>({a, b, factors[0], factors[1], factors[2]}, false);
}

}  // namespace syclone::ops
