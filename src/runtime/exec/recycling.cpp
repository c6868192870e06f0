#include "runtime/exec/recycling.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "core/memory.hpp"

namespace syclone::runtime {
namespace {

constexpr std::size_t min_bytes = 1 << 20;
constexpr std::size_t max_spare_bytes = 512 << 20;

struct Block {
  std::shared_ptr<void> memory;
  std::size_t bytes = 0;
};

/// Nobody waits for its lock, so a forked child cannot hang on it.
struct Spares {
  static Spares& get() {
    static auto* spares = new Spares;  // Results may outlive static objects.
    return *spares;
  }

  std::shared_ptr<void> take(std::size_t bytes) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return nullptr;
    auto* found = std::ranges::find(blocks, bytes, &Block::bytes);
    if (found == blocks.end()) return nullptr;
    std::rotate(found, found + 1, blocks.end());
    return std::exchange(blocks.back(), {}).memory;
  }

  void put(Block block) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return;
    std::shift_right(blocks.begin(), blocks.end(), 1);
    blocks.front() = std::move(block);
    for (std::size_t total = 0; Block& kept : blocks) {
      total += kept.bytes;
      if (total > max_spare_bytes) kept = {};
    }
  }

  std::mutex mutex;
  std::array<Block, 4> blocks;  ///< The latest first.
};

}  // namespace

std::shared_ptr<void> allocate_recycled(std::size_t bytes) {
  if (bytes < min_bytes || bytes > max_spare_bytes) return allocate_host(bytes);
  std::shared_ptr<void> memory = Spares::get().take(bytes);
  if (!memory) memory = allocate_host(bytes);
  return {memory.get(),
          [memory, bytes](void*) mutable { Spares::get().put({std::move(memory), bytes}); }};
}

void trim_recycled() {
  Spares& spares = Spares::get();
  if (const std::unique_lock lock(spares.mutex, std::try_to_lock); lock) spares.blocks = {};
}

}  // namespace syclone::runtime
