#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone {

/// Running sums or products along the middle axis of a dense [outer, length, inner] array.
struct ScanProblem {
  Fn fn = Fn::add;
  bool exclusive = false;
  Source input{};
  Sink output{};
  std::int32_t outer = 0;
  std::int32_t length = 0;
  std::int32_t inner = 0;
};

namespace portable {

/// An index is one block of one line: an element of [outer, block, inner].
template <class T>
struct Scan {
  ScanProblem p;
  Source starts;     ///< For each index, the total of the blocks before it. Null if there are none.
  bool only_totals;  ///< The output gets one element for each index.
  std::int32_t block_length;
  Divisor blocks;
  Divisor inner;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t outer = index;
    const std::int32_t lane = inner.peel(outer);
    const std::int32_t start = blocks.peel(outer) * block_length;
    const std::int64_t first = (std::int64_t{outer} * p.length + start) * p.inner + lane;
    T total = starts ? starts.load<T>(index) : neutral_element<T>(p.fn);
    for (std::int64_t step = 0; step < std::min(block_length, p.length - start); ++step) {
      const T value = p.input.load<T>(first + step * p.inner);
      const T next = p.fn == Fn::mul ? total * value : total + value;
      if (!only_totals) p.output.store(first + step * p.inner, p.exclusive ? total : next);
      total = next;
    }
    if (only_totals) p.output.store(index, total);
  }
};

/// Unsigned arithmetic wraps to the right bits for signed elements too.
using scan_kernels = KernelList<Scan<float>, Scan<double>, Scan<std::uint64_t>>;

}  // namespace portable
}  // namespace syclone
