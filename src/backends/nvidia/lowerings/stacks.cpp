#include "backends/nvidia/lowerings/stacks.hpp"

namespace syclone::nvidia {

std::optional<Stack> stack_of(const AttentionProblem::Matrices& matrices, std::int64_t rows,
                              std::int64_t columns) {
  if (rows > 1 && matrices.row_stride <= 0) return std::nullopt;
  // An axis of one element has no stride to speak of, but the copy engine wants a valid one.
  Stack stack{.map = {.kind = gpu::TensorMap::Kind::stacks,
                      .extents = {columns, rows, 1, 1},
                      .strides = {rows > 1 ? matrices.row_stride : vector_bytes, vector_bytes,
                                  vector_bytes}}};
  std::size_t next = 2;
  for (int index = 0; index <= matrices.batch_at.outermost; ++index) {
    const auto& [extent, stride] = matrices.batch_at.axes.at(index);
    if (extent.value() == 1) continue;
    if (stride == 0 && index == 0) {
      stack.axes.repeats = extent;
      continue;
    }
    if (stride <= 0 || next == stack.map.extents.size()) return std::nullopt;
    if (next == 2) stack.axes.inner = extent;
    stack.map.strides.at(next - 1) = stride;
    stack.map.extents.at(next++) = extent.value();
  }
  return stack;
}

}  // namespace syclone::nvidia
