#include "ops/solvers/preconditioners/incomplete.hpp"

#include <Eigen/IterativeLinearSolvers>
#include <algorithm>

namespace syclone::sparse {
namespace {

using ByRows = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using ByColumns = Eigen::SparseMatrix<double>;

Eigen::Map<const ByRows> to_eigen(const HostMatrix& a) {
  const Rows rows(a.pattern);
  return {rows.count,          rows.count,          a.pattern.size(),
          rows.offsets.data(), rows.indices.data(), a.values.data};
}

/// Changing the order of storage also sorts the rows, which Eigen's factors are not.
HostMatrix from_eigen(const ByColumns& matrix) {
  const ByRows sorted = matrix;
  const auto copy = [](const auto* data, std::int64_t size) {
    return tabulate(size, [&](std::int32_t index) { return data[index]; });
  };
  return {Memo::intern(sorted.cols(), copy(sorted.outerIndexPtr(), sorted.rows() + 1).tensor,
                       copy(sorted.innerIndexPtr(), sorted.nonZeros()).tensor),
          copy(sorted.valuePtr(), sorted.nonZeros())};
}

int substitute(Steps& steps, const HostMatrix& lower, const HostMatrix& upper, int b) {
  const std::int32_t size = steps.lengths.front();
  const int halfway = steps.take({.kind = Steps::Kind::lower,
                                  .to = steps.add_vector(size),
                                  .b = b,
                                  .matrix = steps.add(lower)});
  return steps.take({.kind = Steps::Kind::upper,
                     .to = steps.add_vector(size),
                     .b = halfway,
                     .matrix = steps.add(upper)});
}

struct LuFactors : Eigen::IncompleteLUT<double> {
  using IncompleteLUT::IncompleteLUT;
  using IncompleteLUT::m_lu;
  using IncompleteLUT::m_P;
};

}  // namespace

Steps incomplete_cholesky(const HostMatrix& a) {
  const ByColumns matrix = to_eigen(a);
  const Eigen::VectorXd diagonal = matrix.diagonal();
  const auto faulty = std::ranges::find_if(diagonal, [](double x) { return x <= 0; });
  require(faulty == diagonal.end(),
          "incomplete Cholesky needs a positive definite matrix, but its diagonal has a number "
          "that is not positive");
  // The rows' own order gives a far better preconditioner than one that reduces fill.
  const Eigen::IncompleteCholesky<double, Eigen::Lower, Eigen::NaturalOrdering<int>> factors(
      matrix);
  require(factors.info() == Eigen::Success,
          "incomplete Cholesky breaks down: the matrix is far from positive definite");
  const HostMatrix lower =
      from_eigen(factors.scalingS().cwiseInverse().asDiagonal() * factors.matrixL());
  Steps steps(a.pattern.rows());
  substitute(steps, lower, transpose(lower), Steps::input);
  return steps;
}

Steps incomplete_lu(const HostMatrix& a, double drop_tolerance, int fill_factor) {
  const std::int32_t size = a.pattern.rows();
  require((std::int64_t{a.pattern.size()} + 2 * std::int64_t{size}) * fill_factor <= max_elements,
          "with a fill factor of ", fill_factor, ", the factors may pass the limit of ",
          max_elements, " entries");
  const LuFactors factors(ByRows(to_eigen(a)), drop_tolerance, fill_factor);
  require(factors.info() == Eigen::Success, "the matrix is singular: it has a row of zeros");
  const ByColumns both = factors.m_lu;
  const HostMatrix back = to_selector(
      tabulate(size, [&](std::int32_t row) { return factors.m_P.indices()[row]; }), size);
  Steps steps(size);
  const int b = steps.multiply(steps.add_vector(size), steps.add(back), Steps::input);
  const int x = substitute(steps, from_eigen(both.triangularView<Eigen::UnitLower>()),
                           from_eigen(both.triangularView<Eigen::Upper>()), b);
  steps.multiply(steps.add_vector(size), steps.add(transpose(back)), x);
  return steps;
}

}  // namespace syclone::sparse
