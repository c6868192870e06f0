#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/pause.hpp"

namespace syclone::gpu {

void run(const Pause& pause, const WorkItem& /*item*/) {
  const auto now = [] {
    std::uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  };
  for (const std::uint64_t start = now(); now() - start < pause.nanoseconds;)
    asm volatile("nanosleep.u32 1000;");
}

namespace {
[[maybe_unused]] const bool has_pause_kernels = register_kernels(KernelList<Pause>{});
}

}  // namespace syclone::gpu
