#include "core/recycling.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/memory.hpp"

namespace syclone {
namespace {

struct Block {
  std::shared_ptr<void> memory;
  std::size_t bytes;
};

/// Blocks move between lists, so that giving one back allocates nothing.
using Blocks = std::list<Block>;

/// Nobody waits for it, as a forked child would for ever if a thread of its parent had the lock.
class Spares {
 public:
  /// Never destroyed, as arrays may outlive it.
  static Spares& get() {
    static auto* spares = new Spares;
    return *spares;
  }

  /// One that fits, or else none. It then frees as much, so that spares do not raise the peak.
  Blocks take(std::size_t bytes) {
    Blocks taken;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return taken;
    const auto found = std::ranges::find_if(blocks_, [&](const Block& block) {
      return bytes <= block.bytes && block.bytes <= bytes + bytes / 4;
    });
    if (found == blocks_.end()) {
      shrink_to(bytes_ - std::min(bytes_, bytes));
    } else {
      bytes_ -= found->bytes;
      taken.splice(taken.end(), blocks_, found);
    }
    return taken;
  }

  void give(Blocks& one) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return one.clear();
    madvise(one.front().memory.get(), one.front().bytes, MADV_FREE);
    bytes_ += one.front().bytes;
    blocks_.splice(blocks_.begin(), one);
    shrink_to(max_recycled_bytes);
  }

 private:
  void shrink_to(std::size_t bytes) {
    for (; bytes_ > bytes; blocks_.pop_back()) bytes_ -= blocks_.back().bytes;
  }

  std::mutex mutex_;
  Blocks blocks_;  ///< The latest first.
  std::size_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_recycled(std::size_t bytes) {
  if (bytes < huge_page / 2 || bytes > max_recycled_bytes / 2) return allocate_host(bytes);
  bytes = round_up(bytes, huge_page);
  Blocks one = Spares::get().take(bytes);
  if (one.empty()) one.push_back({allocate_host(bytes), bytes});
  void* const data = one.front().memory.get();
  return {data, [one = std::move(one)](void*) mutable { Spares::get().give(one); }};
}

}  // namespace syclone
