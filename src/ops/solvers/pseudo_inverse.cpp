#include <Eigen/QR>
#include <cmath>

#include "ops/solvers/preconditioners/host_matrix.hpp"

namespace syclone::sparse {

HostMatrix pseudo_inverse(const HostMatrix& a, double epsilon) {
  const std::int32_t size = a.pattern.rows();
  Eigen::MatrixXd dense = Eigen::MatrixXd::Zero(size, size);
  Rows(a.pattern).for_each(
      [&](auto row, auto column, auto entry) { dense(row, column) = a.values[entry]; });
  Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd> factors;
  factors.setThreshold(std::pow(epsilon, 2.0 / 3));
  const Eigen::MatrixXd inverse = factors.compute(dense).pseudoInverse();
  const std::int64_t entries = inverse.size();
  return {
      Memo::intern(size, tabulate(size + 1, [&](std::int32_t row) { return row * size; }).tensor,
                   tabulate(entries, [&](std::int32_t entry) { return entry % size; }).tensor),
      tabulate(entries, [&](std::int32_t entry) { return inverse(entry / size, entry % size); })};
}

}  // namespace syclone::sparse
