#include "runtime/plan/arena.hpp"

#include <algorithm>
#include <map>
#include <queue>
#include <set>
#include <tuple>

#include "core/memory.hpp"
#include "core/shape.hpp"

namespace syclone::runtime {
namespace {

/// A best-fit allocator over offsets, which grows at its end.
class Heap {
 public:
  std::size_t take(std::size_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      const std::size_t offset = remove_gap_before(end_);
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *best;
    remove_gap(by_offset_.find(offset));
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }

  /// Whether `take` would stay within `limit`.
  [[nodiscard]] bool can_take(std::size_t bytes, std::size_t limit) const {
    return end_ + bytes <= limit || by_size_.lower_bound({bytes, 0}) != by_size_.end();
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    std::size_t end = offset + bytes;
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      remove_gap(next);
    }
    const std::size_t start = remove_gap_before(offset);
    add_gap(start, end - start);
  }

  [[nodiscard]] std::size_t end() const { return end_; }

 private:
  using Gaps = std::map<std::size_t, std::size_t>;

  void add_gap(std::size_t offset, std::size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void remove_gap(Gaps::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  /// Removes the gap that ends at `position` and returns its start, or `position` without one.
  std::size_t remove_gap_before(std::size_t position) {
    auto gap = by_offset_.lower_bound(position);
    if (gap == by_offset_.begin()) return position;
    const auto [start, bytes] = *--gap;
    if (start + bytes != position) return position;
    remove_gap(gap);
    return start;
  }

  Gaps by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

/// The memory of a buffer of up to `largest` bytes rests for `pause` steps after its last, unless
/// that would pass `limit`.
Placement place(std::span<const Lifetime> buffers, std::size_t pause, std::size_t limit,
                std::size_t largest, std::size_t block_bytes) {
  // Within a step, buffers are born before any dies.
  std::vector<std::tuple<std::size_t, bool, std::size_t>> events;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].bytes == 0) continue;
    events.emplace_back(buffers[index].first, false, index);
    events.emplace_back(buffers[index].last, true, index);
  }
  std::ranges::sort(events);

  std::vector<Heap> heaps(1);
  std::vector<std::size_t> offsets(buffers.size());
  std::vector<std::size_t> blocks(buffers.size());
  const auto size = [&](std::size_t index) {
    return round_up(buffers[index].bytes, allocation_alignment);
  };
  const auto give_back = [&](std::size_t index) {
    heaps[blocks[index]].give_back(offsets[index], size(index));
  };
  std::queue<std::size_t> resting;
  for (const auto& [step, dies, index] : events) {
    if (dies) {
      size(index) <= largest ? resting.push(index) : give_back(index);
      continue;
    }
    for (; !resting.empty() && (buffers[resting.front()].last + pause < step ||
                                !heaps.front().can_take(size(index), limit));
         resting.pop())
      give_back(resting.front());
    std::size_t& block = blocks[index];
    while (heaps[block].end() != 0 && !heaps[block].can_take(size(index), block_bytes)) {
      if (++block == heaps.size()) heaps.emplace_back();
    }
    offsets[index] = heaps[block].take(size(index));
  }

  std::vector<std::size_t> ends;
  for (const Heap& heap : heaps) ends.push_back(heap.end() + (ends.empty() ? 0 : ends.back()));
  for (std::size_t index = 0; index < buffers.size(); ++index)
    offsets[index] += blocks[index] == 0 ? 0 : ends[blocks[index] - 1];
  return {std::move(offsets), std::move(ends)};
}

}  // namespace

Placement place_buffers(std::span<const Lifetime> buffers, std::size_t pause,
                        std::size_t block_bytes) {
  Placement tight = place(buffers, 0, 0, 0, block_bytes);
  if (pause == 0 || tight.ends.size() > 1) return tight;
  // Large buffers would leave costly gaps, and are best written where the cache still holds others.
  Placement loose = place(buffers, pause, tight.bytes(), tight.bytes() / 128, block_bytes);
  return loose.bytes() <= tight.bytes() + tight.bytes() / 64 ? std::move(loose) : std::move(tight);
}

}  // namespace syclone::runtime
