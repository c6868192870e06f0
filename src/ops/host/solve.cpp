// Solving a sparse system, real or complex. Its gradient solves the adjoint system.
#include <algorithm>
#include <cmath>

#include "ops/elementwise/map.hpp"
#include "ops/host/direct.hpp"
#include "ops/host/iteration.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace {

/// Numbers lie along a last axis, of one part or of a real and an imaginary one.
Value join_parts(Value real, Value imaginary) {
  return imaginary ? stack({real, imaginary}, -1) : unsqueeze(real, {-1});
}

bool is_complex(Value numbers) { return numbers.shape().back() == 2; }

Sparse conjugate_transpose(const Pattern& pattern, Value values) {
  const Sparse real = transpose({pattern, pick(values, -1, 0)});
  return {
      real.pattern,
      join_parts(real.values,
                 is_complex(values) ? -transpose({pattern, pick(values, -1, 1)}).values : Value())};
}

/// The entries of `u` times the conjugate transpose of `v` that `pattern` has.
Value sample_conjugated(const Pattern& pattern, Value u, Value v) {
  const auto real_part = [&](Value left) {
    return sample(pattern, merge(left, 1, 3), merge(v, 1, 3));
  };
  return join_parts(real_part(u), is_complex(u)
                                      ? real_part(join_parts(pick(u, -1, 1), -pick(u, -1, 0)))
                                      : Value());
}

/// Operands: the values as [entry, part], the right sides as [row, side, part], and perhaps a
/// preconditioner's values. Its results are those of `SolvedViews`.
struct Solve : ir::Op {
  explicit Solve(Pattern pattern) : pattern(std::move(pattern)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& b = operands[1];
    check_values({operands[0].dtype, {operands[0].shape[0]}}, pattern.size());
    check_dense({b.dtype, {b.shape[0], b.shape[1]}}, operands[0].dtype, pattern.rows());
    return {.items = {{b.dtype, {pattern.rows(), b.shape[1], b.shape[2]}},
                      {DType::int64, {}},
                      {DType::int64, {block_formats}}}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    SolvedViews solved{lowering.input(1), zero(emit, DType::int64),
                       zero(emit, DType::int64, {block_formats})};
    if (solved.x.layout.size() != 0) launch(lowering, solved);
    lowering.give_item(0, solved.x);
    lowering.give_item(1, solved.iterations);
    lowering.give_item(2, solved.formats);
    return solved.iterations;
  }

  [[nodiscard]] bool needs_float64() const override { return true; }

  /// Is given the right sides in place of the solutions, and zeros.
  virtual void launch(Lowering& lowering, SolvedViews& solved) const = 0;

  Pattern pattern;
};

Value solution_of(Value solve) { return ir::results_of(solve).front(); }

struct DirectSolve final : Solve {
  DirectSolve(const Pattern& pattern, bool is_complex, bool is_adjoint)
      : Solve(pattern),
        solver(sparse::DirectSolver::of(pattern, is_complex)),
        is_adjoint(is_adjoint) {}

  void launch(Lowering& lowering, SolvedViews& solved) const override {
    Emitter& emit = lowering.emitter();
    const View values = dense_input(lowering, 0, DType::float64);
    const Axes by_side{1, 0, 2};
    const View sides = emit.allocate(DType::float64, solved.x.layout.transposed(by_side).shape);
    const View x = sides.with(sides.layout.transposed(by_side));
    const DType type = lowering.operands()[1].dtype;
    copy(emit, solved.x, x);
    emit.drive_from_host({values, sides}, [&]() -> Procedure {
      return [=, solver = solver, is_adjoint = is_adjoint](HostDriver& driver) {
        const double largest = type == DType::float64 ? std::numeric_limits<double>::max()
                                                      : std::numeric_limits<float>::max();
        const double epsilon = type == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
        std::vector<double> entries(values.layout.size());
        std::vector<double> numbers(sides.layout.size());
        driver.read(values, entries.data());
        driver.read(sides, numbers.data());
        solver->solve(entries, epsilon, is_adjoint, numbers);
        require(std::ranges::all_of(numbers, [&](double x) { return std::abs(x) <= largest; }),
                "the solution is past the range of ", type);
        driver.write(sides, numbers.data());
      };
    });
    solved.x = make_dense(emit, x, type);
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = solution_of(p.result);
    const Value adjoint = solution_of(
        ir::make<DirectSolve>({p.operand(0), p.seed()}, pattern, is_complex(x), !is_adjoint));
    return {is_adjoint ? sample_conjugated(pattern, x, -adjoint)
                       : sample_conjugated(pattern, -adjoint, x),
            adjoint};
  }

  std::shared_ptr<const sparse::DirectSolver> solver;
  bool is_adjoint;
};

struct IterativeSolve final : Solve {
  IterativeSolve(const Pattern& pattern, const sparse::KrylovOptions& options,
                 std::optional<Pattern> preconditioner,
                 const std::optional<BlockJacobi::Options>& block_jacobi)
      : Solve(pattern),
        options(options),
        preconditioner(std::move(preconditioner)),
        block_jacobi(block_jacobi) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    if (preconditioner) {
      require(operands[2].dtype == operands[0].dtype &&
                  operands[2].shape[1] == operands[0].shape[1] &&
                  sparse::shape_of(*preconditioner) == sparse::shape_of(pattern),
              "the preconditioner must have the matrix's type and shape");
      check_values({operands[2].dtype, {operands[2].shape[0]}}, preconditioner->size());
    }
    return Solve::infer(operands);
  }

  void launch(Lowering& lowering, SolvedViews& solved) const override {
    const DType type = lowering.operands()[0].dtype;
    LinearSystem system{{pattern, dense_input(lowering, 0, type)},
                        {.storage = type, .is_complex = solved.x.shape().back() == 2},
                        std::nullopt,
                        block_jacobi};
    if (preconditioner) system.preconditioner = {*preconditioner, dense_input(lowering, 2, type)};
    solved = iterate(lowering.emitter(), system, options, solved.x);
  }

  /// The solution does not depend on the preconditioner.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Sparse turned = conjugate_transpose(pattern, p.operand(0));
    Values operands{turned.values, p.seed()};
    std::optional<Pattern> helper;
    if (preconditioner) {
      const Sparse turned_helper = conjugate_transpose(*preconditioner, p.operand(2));
      helper = turned_helper.pattern;
      operands.push_back(turned_helper.values);
    }
    const Value adjoint = solution_of(
        ir::make<IterativeSolve>(operands, turned.pattern, options, helper, block_jacobi));
    return {sample_conjugated(pattern, -adjoint, solution_of(p.result)), adjoint};
  }

  sparse::KrylovOptions options;
  std::optional<Pattern> preconditioner;
  std::optional<BlockJacobi::Options> block_jacobi;
};

/// The inputs are the matrix, the right sides and a preconditioner, and then their imaginary parts.
constexpr std::size_t imaginary = 3;

Sparse read_matrix(const Call& call, std::size_t index) {
  const Sparse real = sparse_input(call, index);
  if (!call[index + imaginary]) return {real.pattern, join_parts(real.values, {})};
  const Sparse other = sparse_input(call, index + imaginary);
  require(other.pattern == real.pattern, "the real and the imaginary part have different patterns");
  return {real.pattern, join_parts(real.values, other.values)};
}

sparse::KrylovOptions read_options(const Call& call, const std::string& method, const Sparse& a) {
  constexpr std::int64_t max_restart = 1024;
  const std::int64_t size = a.pattern.rows();
  const float tolerance =
      call.get("tolerance", a.values.dtype() == DType::float64 ? 1e-10F : 1e-4F);
  const std::int64_t max_iterations = call.integer("max_iterations", 100 + 10 * size);
  const std::int64_t restart = call.integer("restart", 30);
  require(0 < tolerance && tolerance < 1, "the tolerance must lie between 0 and 1");
  require(max_iterations > 0, "max_iterations is ", max_iterations, ": expected a positive number");
  require(0 < restart && restart <= max_restart, "restart is ", restart, ": expected from 1 to ",
          max_restart);
  return {method == "cg"      ? sparse::Krylov::cg
          : method == "gmres" ? sparse::Krylov::gmres
                              : sparse::Krylov::bicgstab,
          tolerance, max_iterations, to_int32(std::clamp<std::int64_t>(size, 1, restart))};
}

std::optional<BlockJacobi::Options> read_block_jacobi(const Call& call) {
  if (!call.has("block_size")) return std::nullopt;
  const auto size = call.get<std::int64_t>("block_size");
  require(0 < size && size <= BlockJacobi::max_block_size, "the block size is ", size,
          ": expected from 1 to ", BlockJacobi::max_block_size);
  require(!call[2], "it has two preconditioners");
  return BlockJacobi::Options{to_int32(size), call.flag("adaptive", true)};
}

Value make_solve(const Call& call, const Sparse& a, Value b) {
  const std::string method = choice(call, "method", {"direct", "cg", "bicgstab", "gmres"});
  if (method == "direct") {
    require(!call[2] && call.attributes.size() == call.attributes.count("method"),
            "the direct method takes no tolerance, limit or preconditioner");
    return ir::make<DirectSolve>({a.values, b}, a.pattern, is_complex(b), false);
  }
  const auto helper = call[2] ? std::optional(read_matrix(call, 2)) : std::nullopt;
  return ir::make<IterativeSolve>(
      helper ? Values{a.values, b, helper->values} : Values{a.values, b}, a.pattern,
      read_options(call, method, a), helper ? std::optional(helper->pattern) : std::nullopt,
      read_block_jacobi(call));
}

/// The outputs are the solution, the iterations, the formats, and the solution's imaginary part.
Values define_solve(const Call& call) {
  const Sparse a = read_matrix(call, 0);
  require(a.pattern.rows() == a.pattern.columns(), "the matrix has the shape ",
          sparse::shape_of(a.pattern), ": expected a square one");
  const std::int64_t rank = call[1].rank();
  require(!as_sparse(call[1]) && !as_sparse(call[1 + imaginary]) && (rank == 1 || rank == 2),
          "the right side must be a dense vector or matrix");
  const Value b = join_parts(call[1], call[1 + imaginary]);
  require(is_complex(b) == is_complex(a.values), "only one of the operands is complex");
  Values results = ir::results_of(make_solve(call, a, rank == 1 ? unsqueeze(b, {1}) : b));
  const Value x = rank == 1 ? squeeze(results[0], {1}) : results[0];
  results[0] = is_complex(x) ? pick(x, -1, 0) : squeeze(x, {-1});
  if (is_complex(x)) results.push_back(pick(x, -1, 1));
  return results;
}

[[maybe_unused]] const bool has_solve_operators =
    ir::register_operators({{"syclone.Solve", define_solve}});

}  // namespace
}  // namespace syclone::ops
