// Memory that kernels use without being given it.
#include <array>
#include <utility>

#include "backends/cpu/kernels.hpp"
#include "core/memory.hpp"

namespace syclone::cpu {

namespace {

thread_local const void* last_kernel = nullptr;

}  // namespace

bool resume_scratch(const void* kernel) { return std::exchange(last_kernel, kernel) == kernel; }
void forget_scratch() { last_kernel = nullptr; }

void* scratch_memory() {
  thread_local const std::shared_ptr<void> memory = allocate_host(scratch_bytes);
  return memory.get();
}

const float* zeros() {
  alignas(allocation_alignment) static constexpr std::array<float, max_zeros> values{};
  return values.data();
}

}  // namespace syclone::cpu
