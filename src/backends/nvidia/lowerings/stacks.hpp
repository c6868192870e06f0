// How Hopper's copy engine finds the matrices of attention.
#pragma once

#include <optional>

#include "backends/nvidia/sm90/attention.hpp"

namespace syclone::nvidia {

/// An operand's matrices as the copy engine finds them. The map lacks its address and its box.
struct Stack {
  gpu::TensorMap map;
  gpu::StackAxes axes;
};

/// Nothing if their batches have too many axes, or run backwards.
std::optional<Stack> stack_of(const AttentionProblem::Matrices& matrices, std::int64_t rows,
                              std::int64_t columns);

}  // namespace syclone::nvidia
