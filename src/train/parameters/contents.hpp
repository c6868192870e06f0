// What a float tensor's values say of whether it was learned or computed.
#pragma once

#include <cstdint>
#include <optional>

#include "core/scalar.hpp"
#include "syclone/tensor.hpp"

namespace syclone::train {

/// Reads a dense host tensor as a matrix, whose rows run along its last axis of over one element.
/// Each test ends at the first element that fails it, so a learned tensor costs next to nothing.
class Contents {
 public:
  explicit Contents(Tensor tensor);

  /// The value of all elements, as at a parameter's start.
  [[nodiscard]] std::optional<double> uniform_value() const;

  /// Whether it is the same at each position along an axis.
  [[nodiscard]] bool repeats_along(std::int64_t axis) const;

  /// Whether it starts a layer as a multiple of the identity: one value, at most once an output.
  [[nodiscard]] bool is_identity() const;

  /// Whether its first or last rows hold what hides a score from a softmax, such as -inf.
  [[nodiscard]] bool hides_scores() const;

  /// Whether it has zeros, and one other value in each row, as a mask has, normalised or not.
  [[nodiscard]] bool is_mask() const;

  /// Whether it holds waves of several frequencies, as position, rotary and Fourier tables do.
  [[nodiscard]] bool is_sinusoidal() const;

  /// Whether each value is the one before it times a constant, as frequencies and slopes are.
  [[nodiscard]] bool is_geometric() const;

  /// Whether its rows have equal steps, or all values are short fractions, as in anchors and grids.
  [[nodiscard]] bool is_regular() const;

 private:
  /// Sequences of `length` elements, `step` apart. One begins every `gap` elements.
  struct Lines {
    std::int64_t count, gap, length, step;
  };

  [[nodiscard]] double at(std::int64_t index) const { return elements_.load<double>(index); }
  [[nodiscard]] bool are_waves(const Lines& lines) const;
  [[nodiscard]] bool has_paired_waves() const;

  Tensor tensor_;
  Source elements_;
  std::int64_t size_;
  std::int64_t columns_ = 1;
  std::int64_t rows_ = 1;  ///< Of the last matrix, if it is a stack of them.
  double tolerance_;       ///< Relative. It covers the type's rounding, and that of large angles.
};

}  // namespace syclone::train
