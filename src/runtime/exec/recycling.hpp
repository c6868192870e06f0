// Host memory for results. The system clears fresh pages, which takes as long as a kernel that is
// bound by memory does, so the last few large blocks that were freed serve again.
#pragma once

#include <cstddef>
#include <memory>

namespace syclone::runtime {

/// Uninitialised. Throws `Error` if there is not enough.
std::shared_ptr<void> allocate_recycled(std::size_t bytes);

/// Gives the blocks that wait for reuse back to the system.
void trim_recycled();

}  // namespace syclone::runtime
