#pragma once

#include <cstdint>

#include "ops/kernels/index.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::portable {

/// Running sums or products along the middle axis of a dense [outer, length, inner] array.
/// An index is one line along that axis.
template <class T>
struct Cumulate {
  Fn fn;
  bool exclusive;
  Source input;
  Sink output;
  std::int32_t length;
  std::int32_t inner;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int64_t first = std::int64_t{index / inner} * length * inner + index % inner;
    T total = neutral_element<T>(fn);
    for (std::int64_t step = 0; step < length; ++step) {
      const T value = input.load<T>(first + step * inner);
      const T next = fn == Fn::mul ? total * value : total + value;
      output.store(first + step * inner, exclusive ? total : next);
      total = next;
    }
  }
};

/// Unsigned arithmetic wraps to the right bits for signed elements too.
using cumulate_kernels = KernelList<Cumulate<float>, Cumulate<double>, Cumulate<std::uint64_t>>;

}  // namespace syclone::portable
