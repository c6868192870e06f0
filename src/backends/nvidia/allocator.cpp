#include "backends/nvidia/allocator.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "core/memory.hpp"

namespace syclone::cuda {
namespace {

constexpr std::size_t max_kept_bytes = std::size_t{1} << 30;
constexpr std::size_t blocks_per_wait = 16;

/// Rounds up by at most a sixteenth, so that near sizes share blocks.
std::size_t size_class(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 1);
  return round_up(bytes, std::max(std::bit_floor(bytes) / 16, allocation_alignment));
}

}  // namespace

std::shared_ptr<void> Allocator::allocate(std::size_t bytes) {
  const std::size_t size = size_class(bytes);
  const CUdeviceptr block = obtain(size);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
  return {reinterpret_cast<void*>(block), [this, size, block](void*) { recycle(size, block); }};
}

CUdeviceptr Allocator::obtain(std::size_t size) {
  const std::scoped_lock lock(mutex_);
  const Scope scope(context_);
  const std::size_t waiting = freed_.count(size);
  if (!reusable_.contains(size) && waiting != 0 &&
      (waiting >= blocks_per_wait || kept_bytes_ + size > max_kept_bytes / 2)) {
    check(driver().cuCtxSynchronize(), "finish earlier work");
    reusable_.merge(freed_);
  }
  if (auto kept = reusable_.extract(size)) {
    kept_bytes_ -= size;
    return kept.mapped();
  }
  CUdeviceptr block = 0;
  CUresult result = driver().cuMemAlloc(&block, size);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    free_all();
    result = driver().cuMemAlloc(&block, size);
  }
  check(result, concat("allocate ", size, " bytes"));
  return block;
}

void Allocator::recycle(std::size_t size, CUdeviceptr block) {
  const std::scoped_lock lock(mutex_);
  freed_.emplace(size, block);
  kept_bytes_ += size;
  if (kept_bytes_ > max_kept_bytes) free_all();
}

void Allocator::trim() {
  const std::scoped_lock lock(mutex_);
  free_all();
}

void Allocator::free_all() {
  const Scope scope(context_);
  if (!freed_.empty()) driver().cuCtxSynchronize();
  reusable_.merge(freed_);
  for (const auto& [size, block] : reusable_) driver().cuMemFree(block);
  reusable_.clear();
  kept_bytes_ = 0;
}

}  // namespace syclone::cuda
