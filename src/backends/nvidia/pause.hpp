#pragma once

#include <cstdint>

#include "device/launch.hpp"

namespace syclone::gpu {

/// Keeps a stream busy for a while, so that the host can queue the launches that it will time.
struct Pause {
  std::uint64_t nanoseconds;

  [[nodiscard]] static Grid grid() { return {1}; }
};

}  // namespace syclone::gpu
