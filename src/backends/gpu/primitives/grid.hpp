#pragma once

#include <cstdint>

#include "device/launch.hpp"

namespace syclone::gpu {

/// For a kernel whose work-items do not cooperate. Each finds its own by `WorkItem::index`.
constexpr Grid one_item_each(std::int64_t count) {
  return {ceil_div<std::int64_t>(count, portable_group_size), portable_group_size};
}

}  // namespace syclone::gpu
