#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "backends/nvidia/driver.hpp"

namespace syclone::cuda {

/// Device memory for one context. It keeps freed blocks, since the driver takes longer to allocate
/// than a small model takes to run. It must outlive what it allocates.
///
/// Work on a stream that we do not know may still use a freed block. So the block is reused only
/// after the whole device has been waited for, which happens once for many blocks.
class Allocator {
 public:
  explicit Allocator(CUcontext context) : context_(context) {}

  std::shared_ptr<void> allocate(std::size_t bytes);

  /// Gives all freed blocks back to the driver.
  void trim();

 private:
  using Blocks = std::multimap<std::size_t, CUdeviceptr>;  // By size.

  CUdeviceptr obtain(std::size_t size);
  void recycle(std::size_t size, CUdeviceptr block);
  void free_all();

  CUcontext context_;
  std::mutex mutex_;
  Blocks freed_;
  Blocks reusable_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace syclone::cuda
