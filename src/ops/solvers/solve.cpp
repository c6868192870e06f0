// Solving a sparse system, real or complex. Its gradient solves the adjoint system.
#include <algorithm>
#include <cmath>

#include "ops/elementwise/map.hpp"
#include "ops/linalg/lu.hpp"
#include "ops/solvers/direct.hpp"
#include "ops/solvers/iteration.hpp"
#include "ops/solvers/operators.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace {

/// Numbers lie along a last axis, of one part or of a real and an imaginary one.
Value join_parts(Value real, Value imaginary) {
  return imaginary ? stack({real, imaginary}, -1) : unsqueeze(real, {-1});
}

bool has_two_parts(Value numbers) { return numbers.shape().back() == 2; }

using Matrix = LinearMap<Value>;

Matrix conjugate_transpose(const Matrix& a) {
  if (!a.pattern) return {.apply = a.apply, .is_adjoint = !a.is_adjoint};
  const Sparse real = transpose({*a.pattern, pick(a.values, -1, 0)});
  return {real.pattern,
          join_parts(real.values, has_two_parts(a.values)
                                      ? -transpose({*a.pattern, pick(a.values, -1, 1)}).values
                                      : Value())};
}

/// The entries of `u` times the conjugate transpose of `v` that `pattern` has.
Value sample_conjugated(const Pattern& pattern, Value u, Value v) {
  const auto real_part = [&](Value left) {
    return sample(pattern, merge(left, 1, 3), merge(v, 1, 3));
  };
  return join_parts(real_part(u), has_two_parts(u)
                                      ? real_part(join_parts(pick(u, -1, 1), -pick(u, -1, 0)))
                                      : Value());
}

void check_system(const Pattern& pattern, const ir::Type& values, const ir::Type& b) {
  check_values({values.dtype, {values.shape[0]}}, pattern.size());
  check_dense({b.dtype, {b.shape[0], b.shape[1]}}, values.dtype, pattern.rows());
}

/// Its first operand holds the right sides as [row, side, part]. Its results are those of
/// `SolvedViews`.
struct Solve : ir::Op {
  [[nodiscard]] static ir::Type solved_type(const ir::Type& b) {
    return {.items = {{b.dtype, b.shape},
                      {DType::int64, {}},
                      {DType::float64, {b.shape[1]}},
                      {DType::int64, {block_formats}}}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View b = lowering.input(0);
    const SolvedViews solved =
        b.layout.size() != 0
            ? launch(lowering)
            : SolvedViews{b, zero(emit, DType::int64), zero(emit, DType::float64, {b.shape()[1]}),
                          zero(emit, DType::int64, {block_formats})};
    for (std::size_t index = 0;
         const View& view : {solved.x, solved.iterations, solved.residuals, solved.counts})
      lowering.give_item(index++, view);
    return solved.iterations;
  }

  [[nodiscard]] bool needs_float64() const override { return true; }

  virtual SolvedViews launch(Lowering& lowering) const = 0;
};

Value solution_of(Value solve) { return ir::results_of(solve).front(); }

/// Its second operand holds the values as [entry, part].
struct DirectSolve final : Solve {
  DirectSolve(Pattern pattern, std::shared_ptr<const sparse::DirectSolver> solver, bool is_adjoint)
      : pattern(std::move(pattern)), solver(std::move(solver)), is_adjoint(is_adjoint) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_system(pattern, operands[1], operands[0]);
    return solved_type(operands[0]);
  }

  SolvedViews launch(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View b = lowering.input(0);
    const View values = dense_input(lowering, 1, DType::float64);
    const Axes by_side{1, 0, 2};
    const View sides = emit.allocate(DType::float64, b.layout.transposed(by_side).shape);
    const View x = sides.with(sides.layout.transposed(by_side));
    const View residuals =
        emit.allocate(DType::float64, {lowering.needs_item(2) ? b.shape()[1] : 0});
    const View counts = emit.allocate(DType::int64, {block_formats});
    const DType type = lowering.operands()[0].dtype;
    copy(emit, b, x);
    emit.drive_from_host({values, sides, residuals, counts}, [&]() -> Procedure {
      return [=, solver = solver, is_adjoint = is_adjoint](HostDriver& driver) {
        const double largest = type == DType::float64 ? std::numeric_limits<double>::max()
                                                      : std::numeric_limits<float>::max();
        const double epsilon = type == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
        std::vector<double> entries(values.layout.size());
        std::vector<double> numbers(sides.layout.size());
        std::vector<double> lefts(residuals.layout.size());
        driver.read(values, entries.data());
        driver.read(sides, numbers.data());
        const auto facts = solver->solve(entries, epsilon, is_adjoint, numbers, lefts);
        require(std::ranges::all_of(numbers, [&](double x) { return std::abs(x) <= largest; }),
                "the solution is past the range of ", type);
        const std::array<std::int64_t, block_formats> told{facts.is_cholesky ? 1 : 0,
                                                           facts.entries};
        driver.write(sides, numbers.data());
        if (!lefts.empty()) driver.write(residuals, lefts.data());
        driver.write(counts, told.data());
      };
    });
    return {make_dense(emit, x, type), zero(emit, DType::int64), residuals, counts};
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    if (!p.seed()) return {};
    const Value x = solution_of(p.result);
    const Value adjoint =
        solution_of(ir::make<DirectSolve>({p.seed(), p.operand(1)}, pattern, solver, !is_adjoint));
    return {adjoint, is_adjoint ? sample_conjugated(pattern, x, -adjoint)
                                : sample_conjugated(pattern, -adjoint, x)};
  }

  Pattern pattern;
  std::shared_ptr<const sparse::DirectSolver> solver;
  bool is_adjoint;
};

/// What an iterative solve is given besides its vectors. `Values` says where a matrix's values are.
template <class Values>
struct Method {
  /// The same with `convert(values)` for each matrix's.
  template <class Convert>
  auto with(const Convert& convert) const {
    using Map = LinearMap<decltype(convert(matrix.values))>;
    const auto change = [&](const LinearMap<Values>& map) {
      return map.pattern ? Map{map.pattern, convert(map.values)}
                         : Map{.apply = map.apply, .is_adjoint = map.is_adjoint};
    };
    return Method<decltype(Map::values)>{
        change(matrix), near_inverse ? std::optional(change(*near_inverse)) : std::nullopt,
        block_jacobi, built, options};
  }

  LinearMap<Values> matrix;
  std::optional<LinearMap<Values>> near_inverse;
  std::optional<BlockJacobi::Options> block_jacobi;
  std::optional<BuiltPreconditioners::Options> built;
  sparse::KrylovOptions options;
};

/// Its further operands are the values of its sparse matrices, and last a guess, if it has one.
struct IterativeSolve final : Solve {
  IterativeSolve(const Method<std::size_t>& method, bool has_guess)
      : method(method), has_guess(has_guess) {
    if (method.built && method.matrix.pattern)
      built = BuiltPreconditioners::of(*method.matrix.pattern, *method.built);
  }

  static Value make(const Method<Value>& method, Value b, Value guess) {
    Values operands{b};
    const auto placed = method.with([&](Value values) {
      operands.push_back(values);
      return operands.size() - 1;
    });
    if (guess) operands.push_back(guess);
    return ir::make<IterativeSolve>(operands, placed, static_cast<bool>(guess));
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& b = operands[0];
    require(b.dtype == wide_type(b.dtype), "the right side is ", b.dtype,
            ": expected float32 or float64");
    if (method.matrix.pattern)
      check_system(*method.matrix.pattern, operands[method.matrix.values], b);
    if (const auto& helper = method.near_inverse; helper && helper->pattern) {
      const ir::Type& values = operands[helper->values];
      require(values.dtype == b.dtype && values.shape[1] == b.shape[2] &&
                  !differ(b.shape[0], helper->pattern->rows()) &&
                  !differ(b.shape[0], helper->pattern->columns()),
              "the preconditioner must have the matrix's type and shape");
      check_system(*helper->pattern, values, b);
    }
    const ir::Type& last = operands[operands.size() - 1];
    require(!has_guess ||
                (last.dtype == b.dtype &&
                 std::ranges::equal(last.shape, b.shape,
                                    [](const auto& x, const auto& y) { return !differ(x, y); })),
            "x0 must have the right side's type and shape");
    return solved_type(b);
  }

  SolvedViews launch(Lowering& lowering) const override {
    // A product with a caller's function may cost any amount, and a long residual does not vanish
    // by chance.
    constexpr std::int64_t max_probed_rows = 64;
    const DType type = lowering.operands()[0].dtype;
    const View b = lowering.input(0);
    const auto bound =
        method.with([&](std::size_t operand) { return dense_input(lowering, operand, type); });
    sparse::KrylovOptions options = method.options;
    options.probes = method.matrix.pattern || b.shape()[0] <= max_probed_rows;
    options.restart = to_int32(std::min<std::int64_t>(options.restart, b.shape()[0]));
    if (options.max_iterations == 0) options.max_iterations = 100 + 10 * b.shape()[0];
    return iterate(
        lowering.emitter(),
        {bound.matrix,
         {.storage = type, .is_complex = b.shape().back() == 2},
         bound.near_inverse,
         bound.block_jacobi,
         built},
        options, b,
        has_guess ? std::optional(lowering.input(lowering.operands().size() - 1)) : std::nullopt);
  }

  /// The solution depends neither on the preconditioner nor on the guess.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    if (!p.seed()) return {};
    Method<Value> turned = method.with([&](std::size_t operand) { return p.operand(operand); });
    turned.matrix = conjugate_transpose(turned.matrix);
    if (turned.near_inverse) turned.near_inverse = conjugate_transpose(*turned.near_inverse);
    // CG's operators are their own adjoints, and so need not offer one.
    if (method.options.method == sparse::Krylov::cg) {
      turned.matrix.is_adjoint = false;
      if (turned.near_inverse) turned.near_inverse->is_adjoint = false;
    }
    const Value adjoint = solution_of(make(turned, p.seed(), {}));
    if (!method.matrix.pattern) return {adjoint};
    return {adjoint, sample_conjugated(*method.matrix.pattern, -adjoint, solution_of(p.result))};
  }

  Method<std::size_t> method;
  bool has_guess;
  std::shared_ptr<const BuiltPreconditioners> built;
};

/// The call's inputs. Their imaginary parts follow, in the same order.
enum Input : std::uint8_t {
  matrix_input,
  sides_input,
  preconditioner_input,
  guess_input,
  imaginary
};

Matrix read_matrix(const Call& call, std::size_t index) {
  if (auto apply = find_operator_of(call[index])) return {.apply = std::move(apply)};
  const Sparse real = sparse_input(call, index);
  if (!call[index + imaginary]) return {real.pattern, join_parts(real.values, {})};
  const Sparse other = sparse_input(call, index + imaginary);
  require(other.pattern == real.pattern, "the real and the imaginary part have different patterns");
  return {real.pattern, join_parts(real.values, other.values)};
}

/// As [row, side, part].
Value read_vectors(const Call& call, std::size_t index, std::string_view name) {
  const std::int64_t rank = call[index].rank();
  require(
      !as_sparse(call[index]) && !as_sparse(call[index + imaginary]) && (rank == 1 || rank == 2),
      name, " must be a dense vector or matrix");
  const Value joined = join_parts(call[index], call[index + imaginary]);
  return rank == 1 ? unsqueeze(joined, {1}) : joined;
}

/// Without a limit of iterations, it gives zero.
sparse::KrylovOptions read_options(const Call& call, const std::string& method, DType dtype) {
  constexpr std::int64_t max_restart = 1024;
  const float tolerance = call.get("tolerance", dtype == DType::float64 ? 1e-10F : 1e-4F);
  const std::int64_t max_iterations = call.integer("max_iterations", 0);
  const std::int64_t restart = call.integer("restart", 30);
  require(0 < tolerance && tolerance < 1, "the tolerance must lie between 0 and 1");
  require(max_iterations > 0 || !call.has("max_iterations"), "max_iterations is ", max_iterations,
          ": expected a positive number");
  require(0 < restart && restart <= max_restart, "restart is ", restart, ": expected from 1 to ",
          max_restart);
  return {method == "cg"      ? sparse::Krylov::cg
          : method == "gmres" ? sparse::Krylov::gmres
                              : sparse::Krylov::bicgstab,
          tolerance, max_iterations, to_int32(restart), !call.has("tolerance")};
}

BlockJacobi::Options read_block_jacobi(const Call& call) {
  const auto size = call.get<std::int64_t>("block_size");
  require(0 < size && size <= BlockJacobi::max_block_size, "the block size is ", size,
          ": expected from 1 to ", BlockJacobi::max_block_size);
  return {to_int32(size), call.flag("adaptive", true)};
}

BuiltPreconditioners::Options read_built(const Call& call, const std::string& name,
                                         bool is_hermitian) {
  using Kind = BuiltPreconditioners::Options::Kind;
  constexpr std::int64_t max_fill_factor = 1000;
  const auto share = [&](const std::string& attribute) {
    const float value = call.get<float>(attribute);
    require(0 <= value && value < 1, attribute, " is ", value, ": expected from 0 to under 1");
    return value;
  };
  if (name == "IncompleteCholesky") return {Kind::incomplete_cholesky};
  if (name == "Multigrid")
    return {.kind = Kind::multigrid, .threshold = share("strength"), .is_hermitian = is_hermitian};
  require(!is_hermitian,
          "CG needs a Hermitian preconditioner: use IncompleteCholesky, or another method");
  const auto fill_factor = call.get<std::int64_t>("fill_factor");
  require(0 < fill_factor && fill_factor <= max_fill_factor, "fill_factor is ", fill_factor,
          ": expected from 1 to ", max_fill_factor);
  return {Kind::incomplete_lu, share("drop_tol"), to_int32(fill_factor)};
}

Method<Value> read_method(const Call& call, const std::string& name, const Matrix& a, DType dtype) {
  Method<Value> method{.matrix = a, .options = read_options(call, name, dtype)};
  if (call[preconditioner_input]) method.near_inverse = read_matrix(call, preconditioner_input);
  if (!call.has("preconditioner")) return method;
  const std::string kind = choice(
      call, "preconditioner", {"BlockJacobi", "Multigrid", "IncompleteCholesky", "IncompleteLU"});
  require(!method.near_inverse, "it has two preconditioners");
  require(a.pattern.has_value(), kind,
          " needs the matrix's entries, which an operator does not show");
  if (kind == "BlockJacobi") {
    method.block_jacobi = read_block_jacobi(call);
  } else {
    method.built = read_built(call, kind, name == "cg");
  }
  return method;
}

void require_no_options(const Call& call) {
  require(
      !call[preconditioner_input] && !call[guess_input] &&
          call.attributes.size() == call.attributes.count("method") + call.attributes.count("slot"),
      "the direct method takes no tolerance, limit, x0 or preconditioner");
}

Value make_solve(const Call& call, const std::string& method, const Matrix& a, Value b) {
  if (method != "direct") {
    return IterativeSolve::make(
        read_method(call, method, a, b.dtype()), b,
        call[guess_input] ? read_vectors(call, guess_input, "x0") : Value());
  }
  require_no_options(call);
  if (!a.pattern)
    fail("the direct method needs the matrix's entries: give an operator to cg, bicgstab or gmres");
  return ir::make<DirectSolve>(
      {b, a.values}, *a.pattern,
      sparse::DirectSolver::of(*a.pattern, has_two_parts(b), call.integer("slot", 0)), false);
}

/// The outputs are the solution, any imaginary part of that, and the rest of `SolvedViews`.
Values define_solve(const Call& call) {
  const std::string method = choice(call, "method", {"direct", "cg", "bicgstab", "gmres"});
  if (!as_sparse(call[matrix_input]) && !find_operator_of(call[matrix_input])) {
    require(method == "direct" && !as_sparse(call[sides_input]),
            "a dense matrix takes the direct method, and a dense right side");
    require_no_options(call);
    return {solve_dense(call[matrix_input], call[sides_input])};
  }
  const Matrix a = read_matrix(call, matrix_input);
  const Value b = read_vectors(call, sides_input, "the right side");
  if (a.pattern) {
    require(a.pattern->rows() == a.pattern->columns(), "the matrix has the shape ",
            a.pattern->shape(), ": expected a square one");
    require(has_two_parts(b) == has_two_parts(a.values), "only one of the operands is complex");
  }
  Values results = ir::results_of(make_solve(call, method, a, b));
  const Value x = call[sides_input].rank() == 1 ? squeeze(results[0], {1}) : results[0];
  results[0] = has_two_parts(x) ? pick(x, -1, 0) : squeeze(x, {-1});
  if (has_two_parts(x)) results.insert(results.begin() + 1, pick(x, -1, 1));
  return results;
}

[[maybe_unused]] const bool has_solve_operators =
    ir::register_operators({{"syclone.Solve", define_solve}});

}  // namespace
}  // namespace syclone::ops
