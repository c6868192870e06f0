// For kernels that run at the speed of memory.
#pragma once

namespace syclone::cpu {

inline constexpr int cache_line = 64;

/// Asks for what a stream will need soon. The hardware alone falls behind when a core has other
/// work between its loads.
inline void read_ahead(const void* position) {
  constexpr int distance_bytes = 1024;
  __builtin_prefetch(static_cast<const char*>(position) + distance_bytes);
}

}  // namespace syclone::cpu
