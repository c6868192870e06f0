// Sparse matrices on the host, from which preconditioners are built.
#pragma once

#include "ops/sparse/patterns/selection.hpp"

namespace syclone::sparse {

struct HostMatrix {
  Pattern pattern;
  Array<double> values;
};

/// From float32 or float64 values, as [entry, part]. A complex entry becomes a real block of two by
/// two. Throws `Error` unless all are finite.
HostMatrix to_real_matrix(const Pattern& pattern, const Tensor& values);

/// The matrix whose row `i` has a one in the column `columns[i]`, or nothing if that is negative.
HostMatrix to_selector(const IndexArray& columns, std::int32_t width);

HostMatrix take(const Derived& derived, const HostMatrix& a);
inline HostMatrix transpose(const HostMatrix& a) { return take(*transposed(a.pattern), a); }

HostMatrix operator*(const HostMatrix& a, const HostMatrix& b);

/// Of a small square matrix. What rounding at `epsilon` could have made of zero counts as zero.
HostMatrix pseudo_inverse(const HostMatrix& a, double epsilon);

}  // namespace syclone::sparse
