// Launching sums over a pattern's rows. What they need is set aside once, so that a solver can
// launch them again and again.
#pragma once

#include "graph/lowering.hpp"
#include "sparse/product.hpp"
#include "sparse/schedule.hpp"

namespace syclone::ops {

/// What a matrix's values and a dense operand's elements are.
struct Numbers {
  DType storage;
  bool is_wide = false;     ///< Floats are multiplied and summed in double. Only for vectors.
  bool is_complex = false;  ///< Each is two adjacent elements. Likewise.
};

/// A pattern on the device.
struct PatternViews {
  PatternViews(ir::Emitter& emit, const Pattern& pattern)
      : offsets(emit.shared_constant(pattern.offsets())),
        indices(emit.shared_constant(pattern.indices())) {}

  template <class T>
  SparseRows<T> with(ir::Binder& bind, const T* values) const {
    return {bind.read(offsets).as<std::int32_t>(), bind.read(indices).as<std::int32_t>(), values};
  }

  ir::View offsets;
  ir::View indices;
};

/// A schedule on the device, with room for the sums of its pieces.
class RowSums {
 public:
  static sparse::BlockLimits limits(const Target& target, std::int64_t entries,
                                    std::int64_t columns);

  RowSums(ir::Emitter& emit, const sparse::Schedule& schedule, const Tensor& offsets,
          DType sum_type, std::int64_t columns);

  /// `term(bind)` gives a `Term`.
  template <class MakeTerm>
  void launch(ir::Launcher& launcher, const MakeTerm& term, const ir::View& result,
              const ir::Work& work) const;

  [[nodiscard]] BlockedRows rows(ir::Binder& bind) const;
  [[nodiscard]] const ir::View& pieces() const { return pieces_; }
  void add_pieces(ir::Launcher& launcher, const ir::View& result, std::int64_t stride) const;

 private:
  KernelFamily kernels_;
  ir::View blocks_;
  ir::View long_rows_;
  ir::View offsets_;
  ir::View pieces_;
  std::int32_t block_count_;
  std::int32_t long_row_count_;
};

/// Multiplies a matrix of one pattern by dense operands of one width.
class SparseMultiplier {
 public:
  /// `pattern` has rows. With one column, the operand and the result must be dense.
  SparseMultiplier(ir::Emitter& emit, const Pattern& pattern, const Numbers& numbers,
                   std::int64_t columns);

  /// The rows of `x` and of `result` are contiguous and evenly spaced.
  void launch(ir::Launcher& launcher, const ir::View& values, const ir::View& x,
              const ir::View& result) const;

 private:
  template <class T>
  void launch_dense(ir::Launcher& launcher, const ir::View& values, const ir::View& x,
                    const ir::View& result) const;

  KernelFamily kernels_;
  Numbers numbers_;
  std::int64_t columns_;
  ir::View indices_;
  RowSums sums_;
};

/// Computes a product's entries from a list of its terms, which `schedule` divides.
void launch_terms(ir::Emitter& emit, const sparse::Product::Terms& terms,
                  const sparse::Schedule& schedule, const ir::View& a, const ir::View& b,
                  const ir::View& result);

}  // namespace syclone::ops
