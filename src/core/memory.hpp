#pragma once

#include <cstddef>
#include <memory>

namespace syclone {

/// What every allocation, and every buffer inside an arena, is aligned to.
inline constexpr std::size_t allocation_alignment = 256;

/// What kernels may assume of a dense operand: the width of a GPU's widest load.
inline constexpr int vector_bytes = 16;

/// Uninitialised host memory. Throws `Error` if there is not enough.
std::shared_ptr<void> allocate_host(std::size_t bytes);

}  // namespace syclone
