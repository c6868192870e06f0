#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/index.hpp"
#include "kernels/reduce.hpp"

namespace syclone::portable {

template <class T>
struct Reduce : ReduceProblem {
  std::uint32_t count = outer * inner;

  void operator()(std::uint32_t index) const {
    // Folding block by block keeps the rounding error of a long sum small.
    constexpr std::int64_t block = 1024;
    const std::int64_t first = std::int64_t{index / inner} * length * inner + index % inner;
    T total = neutral_element<T>(fn);
    for (std::int64_t start = 0; start < length; start += block) {
      T part = neutral_element<T>(fn);
      for (auto step = start; step < std::min<std::int64_t>(start + block, length); ++step) {
        part = fold(part, input.load<T>(first + step * inner));
      }
      total = fold(total, part);
    }
    output.store(index, mean ? apply(Fn::div, total, static_cast<T>(length)) : total);
  }

 private:
  [[nodiscard]] T fold(T a, T b) const {
    switch (fn) {
      case Fn::mul: return apply(Fn::mul, a, b);
      case Fn::maximum: return apply(Fn::maximum, a, b);
      case Fn::minimum: return apply(Fn::minimum, a, b);
      default: return apply(Fn::add, a, b);
    }
  }
};

using reduce_kernels =
    KernelList<Reduce<float>, Reduce<double>, Reduce<std::int64_t>, Reduce<std::uint64_t>>;

}  // namespace syclone::portable
