// The threads that all sessions of a process share.
#pragma once

#include <span>

#include "device/launch.hpp"

namespace syclone::cpu {

/// Runs the launches in order, on the calling thread and up to `threads - 1` idle workers.
/// The results do not depend on how many workers come.
void run_launches(std::span<const Launch> launches, int threads);

}  // namespace syclone::cpu
