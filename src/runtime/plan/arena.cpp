#include "runtime/plan/arena.hpp"

#include <algorithm>
#include <map>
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

}  // namespace

Placement place_buffers(std::span<const Lifetime> buffers) {
  // Within a step, buffers are born before any dies.
  std::vector<std::tuple<std::size_t, bool, std::size_t>> events;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].bytes == 0) continue;
    events.emplace_back(buffers[index].first, false, index);
    events.emplace_back(buffers[index].last, true, index);
  }
  std::ranges::sort(events);

  Heap heap;
  std::vector<std::size_t> offsets(buffers.size());
  for (const auto& [step, dies, index] : events) {
    const std::size_t bytes = round_up(buffers[index].bytes, allocation_alignment);
    if (dies) {
      heap.give_back(offsets[index], bytes);
    } else {
      offsets[index] = heap.take(bytes);
    }
  }
  return {std::move(offsets), heap.end()};
}

}  // namespace syclone::runtime
