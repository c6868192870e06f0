// Launching sums over a pattern's rows. What they need is set aside once, so that a solver can
// launch them again and again.
#pragma once

#include "device/lowering.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {

/// What a matrix's values and a dense operand's elements are.
struct Numbers {
  DType storage;
  bool is_wide = false;     ///< Floats are multiplied and summed in double. Only for vectors.
  bool is_complex = false;  ///< Each is two adjacent elements. Likewise.
};

/// A pattern on the device.
struct PatternViews {
  PatternViews(Allocator& memory, const Pattern& pattern)
      : offsets(memory.shared_constant(pattern.offsets())),
        indices(memory.shared_constant(pattern.indices())) {}

  template <class T>
  SparseRows<T> with(Binder& bind, const T* values) const {
    return {bind.read(offsets).as<std::int32_t>(), bind.read(indices).as<std::int32_t>(), values};
  }

  View offsets;
  View indices;
};

/// A schedule on the device, with a buffer for the sums of its pieces.
class RowSums {
 public:
  static sparse::BlockLimits limits(const Target& target, std::int64_t entries,
                                    std::int64_t columns);

  RowSums(Allocator& memory, const sparse::Schedule& schedule, const Tensor& offsets,
          DType sum_type, std::int64_t columns);

  /// Divides the rows on the device, in each run. There are entries.
  RowSums(Emitter& emit, const View& offsets, std::int64_t entries, DType sum_type,
          std::int64_t columns);

  /// `term(bind)` gives a `Term`.
  template <class MakeTerm>
  void launch(Launcher& launcher, const MakeTerm& term, const View& result, const Work& work) const;

  /// The rows of `x` and of `result` are contiguous and evenly spaced.
  template <class T>
  TimesDenseProblem<T> times_dense(Binder& bind, const View& indices, const View& values,
                                   const View& x, const View& result) const {
    return {rows(bind),
            bind.read(indices).as<std::int32_t>(),
            bind.read(values).as<T>(),
            bind.read(x).as<T>(),
            bind.write(result).as<T>(),
            bind.write(pieces_).as<T>(),
            to_int32(pieces_.shape().back()),
            to_int32(x.layout.strides.front()),
            to_int32(result.layout.strides.front())};
  }

  void add_pieces(Launcher& launcher, const View& result, std::int64_t stride) const;

 private:
  [[nodiscard]] BlockedRows rows(Binder& bind) const;

  Target target_;
  View blocks_;
  View long_rows_;
  View offsets_;
  View pieces_;
  std::int32_t block_count_;
  std::int32_t long_row_count_;
};

/// Multiplies a matrix of one pattern by dense operands of one width.
class SparseMultiplier {
 public:
  /// `pattern` has rows. With one column, the operand and the result must be dense.
  SparseMultiplier(Allocator& memory, const Pattern& pattern, const Numbers& numbers,
                   std::int64_t columns);

  /// For indices that only the device has.
  SparseMultiplier(Emitter& emit, const View& offsets, const View& indices, DType dtype,
                   std::int64_t columns);

  /// The rows of `x` and of `result` are contiguous and evenly spaced.
  void launch(Launcher& launcher, const View& values, const View& x, const View& result) const;

 private:
  template <class T>
  void launch_dense(Launcher& launcher, const View& values, const View& x,
                    const View& result) const;

  Target target_;
  Numbers numbers_;
  std::int64_t columns_;
  View indices_;
  RowSums sums_;
};

/// Solves with triangles of one pattern, for right sides of one width. See `TriangularProblem`.
class Substitution {
 public:
  Substitution(Allocator& memory, const Pattern& triangle, bool lower, bool unit_diagonal,
               std::int64_t columns);

  void launch(HostDriver& driver, const View& values, const View& b, const View& x) const;

  /// An int32, which gets the number of a row that has a zero on the diagonal.
  [[nodiscard]] const View& singular_row() const { return singular_row_; }

 private:
  Target target_;
  PatternViews matrix_;
  View singular_row_;
  std::optional<View> order_;  ///< Absent for the rows' own.
  std::optional<View> starts_;
  std::vector<SolveStage> stages_;
  std::int32_t columns_;
  bool is_lower_;
  bool unit_diagonal_;
};

/// For each entry, the dot product of the rows of `u` and `v` that it names. All four are dense.
View launch_sample(Emitter& emit, const View& rows, const View& columns, const View& u,
                   const View& v);

/// Computes a product's entries from a list of its terms, which `schedule` divides.
void launch_terms(Emitter& emit, const sparse::Product::Terms& terms,
                  const sparse::Schedule& schedule, const View& a, const View& b,
                  const View& result);

}  // namespace syclone::ops
