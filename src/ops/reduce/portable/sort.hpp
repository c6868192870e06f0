#pragma once

#include <algorithm>
#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// One pass of a stable merge sort of positions. Each finds its own place in the merged run, by a
/// binary search of the sibling run. Runs are cut to their first `keep`, which makes top-k cheap.
template <class T>
struct MergeRuns {
  Source keys;               ///< [row][length][width], compared lexicographically. NaN is largest.
  const std::int32_t* from;  ///< [row][run][slot]. Null in the first pass, whose runs are single.
  std::int32_t* to;
  std::int64_t span;  ///< How many keys a run of `from` covers.
  std::int32_t length;
  std::int32_t width;
  std::int32_t keep;
  bool descending;
  std::uint32_t count;

  [[nodiscard]] std::int64_t runs(std::int64_t of_span) const {
    return ceil_div<std::int64_t>(length, of_span);
  }
  [[nodiscard]] std::int64_t slots(std::int64_t of_span) const {
    return std::min<std::int64_t>(of_span, keep);
  }

  void operator()(std::uint32_t index) const {
    const auto own_slots = static_cast<std::uint32_t>(slots(span));
    const auto own_runs = static_cast<std::uint32_t>(runs(span));
    const std::int64_t slot = index % own_slots;
    const std::int64_t run = index / own_slots % own_runs;
    const std::int64_t row = index / own_slots / own_runs;
    const auto size = [&](std::int64_t of) {
      return std::min<std::int64_t>(own_slots, length - of * span);
    };
    const auto at = [&](std::int64_t of, std::int64_t place) {
      return from == nullptr ? static_cast<std::int32_t>(of)
                             : from[(row * own_runs + of) * own_slots + place];
    };
    if (slot >= size(run)) return;

    const std::int32_t position = at(run, slot);
    std::int64_t before = 0;
    for (std::int64_t end = size(run ^ 1); before < end;) {
      const std::int64_t middle = (before + end) / 2;
      if (precedes(row, at(run ^ 1, middle), position)) {
        before = middle + 1;
      } else {
        end = middle;
      }
    }
    if (slot + before < keep)
      to[(row * runs(2 * span) + run / 2) * slots(2 * span) + slot + before] = position;
  }

 private:
  [[nodiscard]] bool precedes(std::int64_t row, std::int32_t a, std::int32_t b) const {
    // NOLINTNEXTLINE(misc-redundant-expression): it tests for NaN, in integers too.
    const auto less = [](T x, T y) { return x < y || (y != y && x == x); };
    for (std::int64_t part = 0; part < width; ++part) {
      const T x = keys.load<T>((row * length + a) * width + part);
      const T y = keys.load<T>((row * length + b) * width + part);
      if (less(x, y) || less(y, x)) return less(x, y) != descending;
    }
    return a < b;
  }
};

using sort_kernels = KernelList<MergeRuns<float>, MergeRuns<double>, MergeRuns<std::int64_t>,
                                MergeRuns<std::uint64_t>>;

}  // namespace syclone::portable
