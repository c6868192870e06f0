// Solving with a sparse triangular matrix, and inverting a dense one.
#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/linalg/cholesky.hpp"
#include "ops/sparse/portable/solvers.hpp"
#include "ops/sparse/sparse_launch.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace {

/// Lets `launch` start kernels, and gives the position of a zero pivot if they stored one in
/// `flag`.
template <class Launches>
std::optional<std::int32_t> find_zero_pivot(HostDriver& driver, const View& flag,
                                            const Launches& launch) {
  std::int32_t position = -1;
  driver.write(flag, &position);
  launch();
  driver.read(flag, &position);
  return position < 0 ? std::nullopt : std::optional(position);
}

/// Operands: the values, and the right sides as columns. See `TriangularProblem` for the pattern.
struct SolveTriangular final : ir::Op {
  SolveTriangular(Pattern pattern, bool lower, bool unit_diagonal)
      : pattern(std::move(pattern)), is_lower(lower), unit_diagonal(unit_diagonal) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_values(operands[0], pattern.size());
    check_dense(operands[1], operands[0].dtype, pattern.rows());
    return {operands[1].dtype, {pattern.rows(), operands[1].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View values = dense_input(lowering, 0, type);
    const View b = dense_input(lowering, 1, type);
    View x = emit.allocate(type, b.shape());
    emit.drive_from_host({values, b, x}, [&]() -> Procedure {
      const Substitution solver(emit, pattern, is_lower, unit_diagonal, b.shape()[1]);
      return [=](HostDriver& driver) {
        const auto row = find_zero_pivot(driver, solver.singular_row(),
                                         [&] { solver.launch(driver, values, b, x); });
        if (row) fail("the matrix is singular: row ", *row, " has a zero on the diagonal");
      };
    });
    return x;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Sparse turned = transpose({pattern, p.operand(0)});
    const Value adjoint = ir::make<SolveTriangular>({turned.values, p.seed()}, turned.pattern,
                                                    !is_lower, unit_diagonal);
    return {sample(pattern, -adjoint, p.result), adjoint};
  }

  Pattern pattern;
  bool is_lower;
  bool unit_diagonal;
};

Value solve_sparse_triangle(const Sparse& a, Value b, bool lower, bool unit) {
  require(a.pattern.rows() == a.pattern.columns(), "the matrix has the shape ", a.pattern.shape(),
          ": expected a square one");
  const Sparse triangle = take(lower ? sparse::band(a.pattern, -max_elements, unit ? -1 : 0)
                                     : sparse::band(a.pattern, unit ? 1 : 0, max_elements),
                               a.values);
  const sparse::Rows rows(triangle.pattern);
  const std::int32_t missing = unit ? -1 : rows.ranges().find([&](std::int32_t row) {
    return rows[row].empty() || (lower ? rows[row].back() : rows[row].front()) != row;
  });
  require(missing < 0, "the matrix is singular: row ", missing, " has no entry on the diagonal");
  return ir::make<SolveTriangular>({triangle.values, b}, triangle.pattern, lower, unit);
}

Value define_solve_triangular(const Call& call) {
  const bool lower = call.flag("lower", true);
  const bool unit = call.flag("unit_diagonal");
  require(!as_sparse(call[1]), "the right side must be dense");
  const bool is_vector = call[1].rank() == 1;
  const Value b = is_vector ? unsqueeze(call[1], {1}) : call[1];
  const auto sparse = as_matrix(call[0]);
  const Value x = sparse ? solve_sparse_triangle(*sparse, b, lower, unit)
                         : solve_dense_triangle(call[0], b, lower, unit);
  return is_vector ? squeeze(x, {-1}) : x;
}

Value lower_triangle(Value x) { return invoke("Trilu", {x}, {{"upper", std::int64_t{0}}}); }

/// Of a batch of lower triangles, whose other elements it does not read.
struct InvertSmallTriangles final : ir::Op {
  static constexpr std::int64_t max_size = 32;

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View a = dense_input(lowering, 0, wide_type(lowering.type().dtype));
    const std::int32_t size = to_int32(a.shape().back());
    const View flag = emit.allocate(DType::int32, {});
    View x = emit.allocate(a.dtype, a.shape());
    const auto make = [=]<class T>(T, Binder& bind) {
      return Launch(portable::InvertTriangles<T>{
          bind.read(a).as<T>(), bind.write(x).as<T>(), bind.write(flag).as<std::int32_t>(), size,
          static_cast<std::uint32_t>(a.layout.size() / size)});
    };
    emit.drive_from_host({a, x, flag}, [&]() -> Procedure {
      return [=](HostDriver& driver) {
        const auto zero = find_zero_pivot(driver, flag, [&] {
          driver.launch([&](Binder& bind) {
            return a.dtype == DType::float64 ? make(double{}, bind) : make(float{}, bind);
          });
        });
        require(!zero, "the matrix is singular: it has a zero on the diagonal");
      };
    });
    return x;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value turned = swap_last(p.result);
    return {-lower_triangle(matmul(matmul(turned, lower_triangle(p.seed())), turned))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return batch.by_merging();
  }
};

/// Both diagonal blocks are inverted as one batch, so each halving costs two batched products.
Value invert_lower(Value x) {
  const std::int64_t size = x.shape()[1].value();
  if (size <= InvertSmallTriangles::max_size) return ir::make<InvertSmallTriangles>({x});
  const auto block = [](Value from, std::int64_t top, std::int64_t left, std::int64_t side) {
    return narrow(narrow(from, 1, top, top + side), 2, left, left + side);
  };
  // Blocks of an odd size would differ, so they overlap by a row.
  const std::int64_t half = size / 2;
  const std::int64_t side = size - half;
  const Value both =
      split_axis(invert_lower(join({block(x, 0, 0, side), block(x, half, half, side)}, 0)), 0,
                 {2, extent(x, 0)});
  const Value first = block(pick(both, 0, 0), 0, 0, half);
  const Value second = pick(both, 0, 1);
  const Value corner = -matmul(second, matmul(narrow(narrow(x, 1, half, size), 2, 0, half), first));
  return join({pad_axis(first, 2, 0, side), join({corner, second}, 2)}, 1);
}

Value define_invert_triangular(const Call& call) {
  const Value x = call[0];
  require(is_float(x.dtype()) && x.rank() >= 2 && !differ(x.shape().back(), x.shape().end()[-2]),
          "expected square matrices of floats, but got ", x.dtype(), x.shape());
  const auto turn = [&](Value a) { return call.flag("lower", true) ? a : swap_last(a); };
  const Value batch = merge(unsqueeze(turn(x), {0}), 0, x.rank() - 1);
  return turn(reshape_like(invert_lower(batch), x));
}

[[maybe_unused]] const bool has_triangular_operators = ir::register_operators({
    {"syclone.InvertTriangular", define_invert_triangular},
    {"syclone.SolveTriangular", define_solve_triangular},
});

}  // namespace
}  // namespace syclone::ops
