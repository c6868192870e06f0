// Host memory for large arrays that come and go, such as those of a new graph in each batch.
#pragma once

#include <cstddef>
#include <memory>

namespace syclone {

/// The most that freed blocks hold together. The system may take their pages when it runs short.
inline constexpr std::size_t max_recycled_bytes = std::size_t{256} << 20;

/// Like `allocate_host`, but it prefers a freed block, whose pages the system need not clear again.
std::shared_ptr<void> allocate_recycled(std::size_t bytes);

}  // namespace syclone
