// For kernels that run at the speed of memory.
#pragma once

namespace syclone::cpu {

inline constexpr int cache_line = 64;

/// Asks for what a stream will need soon. The hardware alone falls behind when a core has other
/// work between its loads.
template <class T>
void read_ahead(const T* position) {
  constexpr int distance_bytes = 1024;
  __builtin_prefetch(position + distance_bytes / sizeof(T));
}

}  // namespace syclone::cpu
