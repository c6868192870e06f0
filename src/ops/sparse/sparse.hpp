// The primitives of sparse algebra. They take and give vectors of values, and hold their patterns,
// so passes and autodiff see ordinary tensors. Their gradients are made of each other.
#pragma once

#include "device/lowering.hpp"
#include "ops/build.hpp"
#include "ops/sparse/patterns/selection.hpp"

namespace syclone::ops {

struct Sparse {
  Pattern pattern;
  Value values;
};

/// `factor` times the elements of `values` that `selection` takes. The factor may be null.
struct Selected {
  sparse::Selection selection;
  Value values;
  Value factor{};
};

/// The sum of one or two terms. It keeps `source` alive, for other graphs to find.
Value sum_selected(const std::vector<Selected>& terms,
                   std::shared_ptr<const void> source = nullptr);

/// The terms of a value that `sum_selected` made. Empty for any other.
std::vector<Selected> terms_of(Value value);

Sparse take(const sparse::DerivedPtr& derived, Value values);
inline Sparse transpose(const Sparse& a) { return take(sparse::transposed(a.pattern), a.values); }

/// The tensor that the values of an assembly's given entries sum to.
Sparse gather_entries(const std::shared_ptr<const Assembly>& assembly, Value values);

/// The transpose of that: each given entry gets the value of the one that it went into.
Value spread_entries(const std::shared_ptr<const Assembly>& assembly, Value values);

Value to_dense(const Sparse& a);

/// `x` is a matrix. If `is_wide` it has one column, and the arithmetic is in double.
Value multiply(const Sparse& a, Value x, bool is_wide = false);

/// The entries of `u` times the transpose of `v` that `pattern` has.
Value sample(const Pattern& pattern, Value u, Value v);

Sparse multiply(const Sparse& a, const Sparse& b);

/// Throws `Error` unless `values` can be those of a pattern of this size.
void check_values(const ir::Type& values, std::int64_t size);

/// Throws `Error` unless `x` is a matrix of this type with so many rows.
void check_dense(const ir::Type& x, DType dtype, std::int64_t rows);

/// Launches `sum_selected` of one term without a factor, unless that takes all in order.
View launch_selection(Emitter& emit, const sparse::Selection& selection, const View& values);

/// Sums `terms` along its first axis, in ONNX's operators, into the rows that `owners` name.
Value decompose_row_sums(Value terms, const Tensor& owners, std::int64_t rows);

}  // namespace syclone::ops
