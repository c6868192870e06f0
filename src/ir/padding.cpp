#include "ir/padding.hpp"

namespace syclone::ir {

void Padding::assume_aligned(const Dims& shape, const Dims& whole) {
  for (auto outer = whole.end() - std::ssize(shape); const Dim& extent : shape) {
    if (extent != 1 && (varies(extent) || varies(*outer))) assume_equal(extent, *outer);
    ++outer;
  }
}

Value Padding::by_broadcasting() {
  const Value result = as_it_is();
  for (std::size_t index = 0; const Value input : result.inputs()) {
    if (result.node().op->role(index++) == Role::data)
      assume_aligned(input.shape(), result.shape());
  }
  return result;
}

Value Padding::by_rows() const { return varies(operand(0).shape().back()) ? Value() : as_it_is(); }

}  // namespace syclone::ir
