#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/shape.hpp"

namespace syclone {

/// What every allocation, and every buffer inside an arena, is aligned to.
inline constexpr std::size_t allocation_alignment = 256;

/// What kernels may assume of a dense operand: the widest load that a work-item makes.
inline constexpr int vector_bytes = 16;

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Uninitialised host memory. Throws `OutOfMemoryError` if there is not enough.
std::shared_ptr<void> allocate_host(std::size_t bytes);

inline std::size_t byte_count(DType dtype, const Extents& shape) {
  return static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
}

/// How many bytes `address` lies past a multiple of `vector_bytes`.
inline int misalignment(const void* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % vector_bytes);
}

/// Where a tensor's elements lie, counted from the last aligned address at or before its data.
Layout layout_of(const Tensor& tensor);

/// False if the two tensors cannot share a byte.
bool may_overlap(const Tensor& a, const Tensor& b);

}  // namespace syclone
