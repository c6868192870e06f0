#include "ops/solvers/direct.hpp"

#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>
#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <optional>

#include "core/fork.hpp"

namespace syclone::sparse {
namespace {

/// For each size, a power of two near its inverse, so that scaling by it is exact.
Eigen::VectorXd inverse_powers(const Eigen::VectorXd& sizes, std::string_view line) {
  constexpr int max_exponent = std::numeric_limits<double>::max_exponent - 2;
  Eigen::VectorXd powers(sizes.size());
  for (Eigen::Index index = 0; index < sizes.size(); ++index) {
    require(sizes[index] > 0, "the matrix is singular: its ", line, " ", index, " is zero");
    powers[index] =
        std::ldexp(1, std::clamp(-std::ilogb(sizes[index]), -max_exponent, max_exponent));
  }
  return powers;
}

/// Factorises the matrix with its rows and columns scaled, lest bad units pass for singularity.
template <class T>
class Factorization final : public DirectSolver {
 public:
  explicit Factorization(Pattern pattern) : pattern_(std::move(pattern)) {}

  Facts solve(std::span<const double> values, double epsilon, bool adjoint, std::span<double> sides,
              std::span<double> residuals) const override {
    const std::scoped_lock lock(mutex_);
    if (!is_valid_ || !std::ranges::equal(values, values_)) factorize(values);
    require(condition_ * epsilon < 1,
            "the matrix is singular to the precision of its type: rounding its entries can "
            "change the solution entirely");
    const Eigen::Index size = pattern_.rows();
    Eigen::Map<Dense> x(reinterpret_cast<T*>(sides.data()), size,
                        static_cast<Eigen::Index>(sides.size_bytes() / sizeof(T)) / size);
    require(x.allFinite(), "the right side has an infinity or a NaN");
    const Dense b = x;
    x = (adjoint ? row_scales_ : column_scales_).asDiagonal() *
        solve_scaled((adjoint ? column_scales_ : row_scales_).asDiagonal() * b, adjoint);
    if (!residuals.empty()) {
      if (epsilon > std::numeric_limits<double>::epsilon())
        std::ranges::transform(sides, sides.begin(),
                               [](double part) { return static_cast<float>(part); });
      const auto a = with_values(reinterpret_cast<const T*>(values.data()));
      const Dense left = b - (adjoint ? Dense(a.adjoint() * x) : Dense(a * x));
      for (Eigen::Index side = 0; side < b.cols(); ++side)
        residuals[side] =
            b.col(side).isZero(0) ? 0 : left.col(side).stableNorm() / b.col(side).stableNorm();
    }
    if (cholesky_) return {true, cholesky_->matrixL().nestedExpression().nonZeros()};
    return {false, lu_.nnzL() + lu_.nnzU() - size};
  }

 private:
  using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using Sparse = Eigen::SparseMatrix<T>;

  /// A factor may have more entries than 32 bits count.
  using Large = Eigen::SparseMatrix<T, Eigen::ColMajor, std::int64_t>;

  Dense solve_scaled(const Dense& sides, bool adjoint) const {
    if (cholesky_) return cholesky_->solve(sides);
    return adjoint ? Dense(lu_.adjoint().solve(sides)) : Dense(lu_.solve(sides));
  }

  Eigen::Map<const Eigen::SparseMatrix<T, Eigen::RowMajor>> with_values(const T* values) const {
    const Rows rows(pattern_);
    return {rows.count,          rows.count,          pattern_.size(),
            rows.offsets.data(), rows.indices.data(), values};
  }

  Sparse equilibrate(const T* given) const {
    const Rows rows(pattern_);
    std::vector<T> values(given, given + pattern_.size());
    for (const bool by_row : {true, false}) {
      Eigen::VectorXd largest = Eigen::VectorXd::Zero(rows.count);
      rows.for_each([&](auto row, auto column, auto entry) {
        double& size = largest[by_row ? row : column];
        size = std::max(size, std::abs(values[entry]));
      });
      Eigen::VectorXd& scales = by_row ? row_scales_ : column_scales_;
      scales = inverse_powers(largest, by_row ? "row" : "column");
      rows.for_each([&](auto row, auto column, auto entry) {
        values[entry] *= scales[by_row ? row : column];
      });
    }
    return with_values(values.data());
  }

  /// Both give the scaled matrix. This one gives nothing unless it is Hermitian and positive
  /// definite.
  std::optional<Sparse> factorize_by_cholesky(const T* values) const {
    Sparse matrix = with_values(values);
    const Eigen::VectorXd diagonal = matrix.diagonal().real();
    const Sparse skew = matrix - Sparse(matrix.adjoint());
    if (diagonal.minCoeff() <= 0 || (skew.coeffs() != T{0}).any()) return std::nullopt;
    row_scales_ = column_scales_ = inverse_powers(diagonal.cwiseSqrt(), "row");
    matrix = row_scales_.template cast<T>().asDiagonal() * matrix *
             row_scales_.template cast<T>().asDiagonal();
    const Large large = matrix;
    if (!cholesky_) cholesky_.emplace().analyzePattern(large);
    cholesky_->factorize(large);
    return cholesky_->info() == Eigen::Success ? std::optional(std::move(matrix)) : std::nullopt;
  }

  Sparse factorize_by_lu(const T* values) const {
    cholesky_.reset();
    Sparse matrix = equilibrate(values);
    if (!is_ordered_) lu_.analyzePattern(matrix);
    is_ordered_ = true;
    lu_.factorize(matrix);
    if (lu_.info() != Eigen::Success) {
      // Eigen gives one status for both causes, and tells them apart only in its message.
      require<OutOfMemoryError>(lu_.lastErrorMessage().find("MEMORY") == std::string::npos,
                                "the host is out of memory for the factors");
      fail("the matrix is singular: a pivot is zero");
    }
    return matrix;
  }

  /// How many times a relative change of each entry can show in the size of a solution, to first
  /// order. Unlike the condition in a norm, it does not grow with bad units. A step of inverse
  /// iteration finds the directions that matter, as near singularity one pair dominates.
  [[nodiscard]] double estimate_condition(const Sparse& matrix) const {
    Dense probe(pattern_.rows(), 1);
    // No structure of a matrix is likely to share this sequence.
    for (Eigen::Index row = 0; row < probe.rows(); ++row)
      probe(row) = std::sin(1.0 + 1e-1 * row * row);
    const Dense left = solve_scaled(solve_scaled(probe, false).normalized(), true);
    // A lower bound of the inverse's norm. After scaling, the matrix's own is at least one.
    require(left.norm() < 1 / (8 * std::numeric_limits<double>::epsilon()),
            "the matrix is singular to working precision");
    const Dense right = solve_scaled(left, false);
    const Eigen::VectorXd sizes = matrix.cwiseAbs() * right.col(0).cwiseAbs();
    return left.col(0).cwiseAbs().dot(sizes) / left.squaredNorm();
  }

  void factorize(std::span<const double> values) const {
    require(std::ranges::all_of(values, [](double value) { return std::isfinite(value); }),
            "the matrix has an infinity or a NaN");
    is_valid_ = false;
    const auto* numbers = reinterpret_cast<const T*>(values.data());
    const std::optional<Sparse> definite = factorize_by_cholesky(numbers);
    condition_ =
        definite ? estimate_condition(*definite) : estimate_condition(factorize_by_lu(numbers));
    values_.assign(values.begin(), values.end());
    is_valid_ = true;
  }

  Pattern pattern_;
  mutable Mutex mutex_;
  mutable std::optional<Eigen::SimplicialLLT<Large>>
      cholesky_;  ///< If present, it has the factors.
  mutable Eigen::SparseLU<Sparse> lu_;
  mutable Eigen::VectorXd row_scales_;
  mutable Eigen::VectorXd column_scales_;
  mutable std::vector<double> values_;
  mutable double condition_ = 0;
  mutable bool is_ordered_ = false;
  mutable bool is_valid_ = false;
};

}  // namespace

std::shared_ptr<const DirectSolver> DirectSolver::of(const Pattern& pattern, bool is_complex,
                                                     std::int64_t slot) {
  if (!is_complex)
    return Memo::shared(pattern, concat("factors ", slot),
                        [&] { return Factorization<double>(pattern); });
  return Memo::shared(pattern, concat("complex factors ", slot),
                      [&] { return Factorization<std::complex<double>>(pattern); });
}

}  // namespace syclone::sparse
