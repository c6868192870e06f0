// Sharing the analysis of patterns among the host's cores. How the work is divided depends on its
// size alone, and so do the results.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "core/memory.hpp"
#include "core/recycling.hpp"
#include "core/shape.hpp"

namespace syclone::sparse {

/// Calls `body` with each number below `count`. Throws what the lowest one that fails threw.
void run_tasks(std::int64_t count, const std::function<void(std::int64_t)>& body);

/// Consecutive ranges of items, each worth a task.
class Ranges {
 public:
  static constexpr std::int64_t usual_grain = 1 << 15;

  /// Of items that cost the same. A range has at least `grain` of them, unless it is the only one.
  explicit Ranges(std::int64_t items, std::int64_t grain = usual_grain)
      : Ranges(items, [](std::int64_t item) { return item; }, grain) {}

  /// `work_before(item)` is the cost of all earlier items, and `grain` the least of a range.
  template <class Work>
  Ranges(std::int64_t items, const Work& work_before, std::int64_t grain) {
    constexpr std::int64_t max_count = 64;
    const std::int64_t total = work_before(items);
    const std::int64_t count = std::clamp<std::int64_t>(total / grain, 1, max_count);
    for (std::int64_t range = 1, low = 0; range < count; ++range) {
      for (std::int64_t high = items; low < high;) {
        const std::int64_t middle = (low + high) / 2;
        if (work_before(middle) < total / count * range) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      starts_.push_back(to_int32(low));
    }
    starts_.push_back(to_int32(items));
  }

  /// Of rows, by their entries.
  static Ranges of_rows(std::span<const std::int32_t> offsets, std::int64_t grain = usual_grain) {
    return {std::ssize(offsets) - 1, [&](std::int64_t row) { return offsets[row] + row; }, grain};
  }

  [[nodiscard]] std::int64_t count() const { return std::ssize(starts_) - 1; }

  /// Calls `body(range, first, end)`.
  template <class Body>
  void run(const Body& body) const {
    run_tasks(count(),
              [&](std::int64_t range) { body(range, starts_[range], starts_[range + 1]); });
  }

  template <class Body>
  void for_each(const Body& body) const {
    run([&](std::int64_t, std::int32_t first, std::int32_t end) {
      for (std::int32_t item = first; item < end; ++item) body(item);
    });
  }

  /// What `body(first, end)` gives for each range.
  template <class Body>
  auto collect(const Body& body) const {
    std::vector<decltype(body(0, 0))> results(count());
    static_assert(!std::is_same_v<decltype(body(0, 0)), bool>, "threads would share its words");
    run([&](std::int64_t range, auto first, auto end) { results[range] = body(first, end); });
    return results;
  }

  /// The first item of which `holds` is true, or else -1.
  template <class Holds>
  std::int32_t find(const Holds& holds) const {
    const std::vector found = collect([&](std::int32_t item, std::int32_t end) {
      while (item < end && !holds(item)) ++item;
      return item < end ? item : -1;
    });
    const auto first = std::ranges::find_if(found, [](std::int32_t item) { return item >= 0; });
    return first != found.end() ? *first : -1;
  }

 private:
  std::vector<std::int32_t> starts_{0};
};

/// An uninitialised array. Clearing new pages for it would take a third of an analysis.
template <class T>
struct Array {
  static constexpr DType dtype = std::is_same_v<T, double> ? DType::float64
                                 : sizeof(T) == 8          ? DType::uint64
                                                           : DType::int32;

  explicit Array(std::int64_t size = 0)
      : Array(Tensor(allocate_recycled(byte_count(dtype, {size})), dtype, {size})) {}
  explicit Array(Tensor dense) : tensor(std::move(dense)), data(tensor.data<T>()) {}

  T& operator[](std::int64_t index) const { return data[index]; }

  Tensor tensor;
  T* data;
};

using IndexArray = Array<std::int32_t>;

/// An array of `element(index)`.
template <class Element>
auto tabulate(std::int64_t size, const Element& element) {
  Array<decltype(element(0))> array(size);
  Ranges(size).for_each([&](std::int32_t index) { array[index] = element(index); });
  return array;
}

/// The numbers below `size` of which `holds` is true.
template <class Holds>
IndexArray find_all(std::int64_t size, const Holds& holds) {
  const Ranges ranges(size);
  std::vector starts = ranges.collect([&](std::int32_t item, std::int32_t end) {
    std::int32_t count = 0;
    for (; item < end; ++item) count += holds(item) ? 1 : 0;
    return count;
  });
  std::int32_t total = 0;
  for (std::int32_t& start : starts) total += std::exchange(start, total);
  IndexArray found(total);
  ranges.run([&](std::int64_t range, std::int32_t item, std::int32_t end) {
    for (std::int32_t next = starts[range]; item < end; ++item) {
      if (holds(item)) found[next++] = item;
    }
  });
  return found;
}

}  // namespace syclone::sparse
