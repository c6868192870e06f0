// Lets the last of several work-groups finish what they share.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu::nvidia {

/// Whether this is the last of `count` work-groups, which then sees all that the others wrote. The
/// counter comes round to zero.
inline bool arrives_last(const WorkItem& item, std::int32_t* counter, int count) {
  item.barrier();
  int earlier = -1;
  if (item.thread() == 0)
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(count - 1)
                 : "memory");
  int is_last = 0;
  asm volatile(
      "{.reg .pred p; setp.eq.s32 p, %1, %2; bar.red.or.pred p, 0, p; selp.s32 %0, 1, 0, p;}"
      : "=r"(is_last)
      : "r"(earlier), "r"(count - 1)
      : "memory");
  return is_last != 0;
}

}  // namespace syclone::gpu::nvidia
