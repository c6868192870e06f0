#include "core/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "core/shape.hpp"

namespace syclone {

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  if (bytes < huge_page / 2) {
    void* data = std::aligned_alloc(
        allocation_alignment, round_up(std::max<std::size_t>(bytes, 1), allocation_alignment));
    require<OutOfMemoryError>(data != nullptr, "the host is out of memory: cannot allocate ", bytes,
                              " bytes");
    return {data, std::free};
  }
  // Large blocks are mapped, so that they go back to the system when freed and can use huge pages.
  const std::size_t mapped = bytes + huge_page;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require<OutOfMemoryError>(base != MAP_FAILED, "the host is out of memory: cannot allocate ",
                            bytes, " bytes");
  void* data = base;
  std::size_t space = mapped;
  std::align(huge_page, bytes, data, space);
  madvise(data, bytes, MADV_HUGEPAGE);
  return {data, [base, mapped](void*) { munmap(base, mapped); }};
}

Layout layout_of(const Tensor& tensor) {
  return {tensor.shape(),
          tensor.is_dense() ? dense_strides(tensor.shape()) : Extents(tensor.strides()),
          misalignment(tensor.data()) / size_of(tensor.dtype())};
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || a.size() == 0 || b.size() == 0) return false;
  const auto extent = [](const Tensor& tensor) {
    const auto [lowest, highest] = Layout{tensor.shape(), tensor.strides()}.bounds();
    const auto start = reinterpret_cast<std::intptr_t>(tensor.data());
    const int size = size_of(tensor.dtype());
    return std::pair(start + lowest * size, start + (highest + 1) * size);
  };
  const auto [a_start, a_end] = extent(a);
  const auto [b_start, b_end] = extent(b);
  return a_start < b_end && b_start < a_end;
}

}  // namespace syclone
