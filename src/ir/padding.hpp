// What an op is given to compute with sizes that only the device knows.
//
// A size that changes from one token to the next would need a plan for each. So a tensor is padded
// to the most that such a size can be, and the size itself becomes a value on the device. What lies
// in the padding is arbitrary, and must not reach the rest.
#pragma once

#include "ir/graph.hpp"

namespace syclone::ir {

class Padding {
 public:
  virtual ~Padding() = default;

  /// The op applied to the padded operands, as if they were not.
  [[nodiscard]] virtual Value as_it_is() const = 0;
  [[nodiscard]] Value operand(std::size_t index) const { return as_it_is().input(index); }

  /// Whether a size is one of those. In a shape it then stands for its upper bound.
  [[nodiscard]] virtual bool varies(const Dim& size) const = 0;
  /// Simplifies `min(size, limit)` to the size, for as long as runs stay within the limit.
  virtual Dim within_limits(const Dim& size) = 0;
  /// The sizes as they are in each run: an int64 vector on the device.
  virtual Value actual(const Dims& sizes) = 0;
  /// Restricts the padded graph to the runs in which two sizes are equal.
  virtual void assume_equal(const Dim& a, const Dim& b) = 0;

  /// The rule of an op whose operands broadcast.
  Value by_broadcasting();
  /// The rule of an op that works along the last axis. Null if that is padded.
  [[nodiscard]] Value by_rows() const;
  /// Assumes that `shape` broadcasts to `whole` along no axis whose size varies.
  void assume_aligned(const Dims& shape, const Dims& whole);
};

}  // namespace syclone::ir
