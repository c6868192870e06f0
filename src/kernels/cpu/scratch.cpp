// Memory that kernels use without being given it.
#include <array>

#include "core/memory.hpp"
#include "kernels/cpu/kernels.hpp"

namespace syclone::cpu {

void* scratch_memory() {
  thread_local const std::shared_ptr<void> memory = allocate_host(scratch_bytes);
  return memory.get();
}

const float* zeros() {
  alignas(allocation_alignment) static constexpr std::array<float, max_zeros> values{};
  return values.data();
}

}  // namespace syclone::cpu
