// Fourier transforms. A complex number is its real part and then its imaginary one.
#pragma once

#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// One pass of Stockham's algorithm, which joins transforms of `span` points, `radix` at a time.
/// An index is a point of the result.
template <class T>
struct FourierPass {
  const T* input;
  T* output;
  const T* roots;  ///< Of unity: one turn in `length` steps.
  Divisor length;
  Divisor span;
  Divisor radix;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t row = index;
    auto group = static_cast<std::uint32_t>(length.peel(row));
    const std::int32_t point = span.peel(group);
    const std::int32_t branch = radix.peel(group);
    const std::int64_t gap = length.value() / radix.value();
    const std::int64_t turn = (point + branch * span.value()) * (gap / span.value());
    const T* x = input + 2 * (std::int64_t{row} * length.value() + group * span.value() + point);
    T real = x[0];
    T imaginary = x[1];
    std::int64_t angle = 0;
    for (std::int64_t term = 1; term < radix.value(); ++term) {
      angle += angle + turn < length.value() ? turn : turn - length.value();
      const T* value = x + 2 * term * gap;
      const T* root = roots + 2 * angle;
      real += value[0] * root[0] - value[1] * root[1];
      imaginary += value[0] * root[1] + value[1] * root[0];
    }
    output[2 * std::int64_t{index}] = real;
    output[2 * std::int64_t{index} + 1] = imaginary;
  }
};

/// Multiplies the first `used` points of each row by `factors`, and makes the others zero. An index
/// is a point of the result.
template <class T>
struct Modulate {
  const T* input;
  T* output;
  const T* factors;
  std::int32_t input_length;
  std::int32_t used;
  Divisor length;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t row = index;
    const std::int64_t point = length.peel(row);
    T real = 0;
    T imaginary = 0;
    if (point < used) {
      const T* value = input + 2 * (std::int64_t{row} * input_length + point);
      const T* factor = factors + 2 * point;
      real = value[0] * factor[0] - value[1] * factor[1];
      imaginary = value[0] * factor[1] + value[1] * factor[0];
    }
    output[2 * std::int64_t{index}] = real;
    output[2 * std::int64_t{index} + 1] = imaginary;
  }
};

using fourier_kernels =
    KernelList<FourierPass<float>, FourierPass<double>, Modulate<float>, Modulate<double>>;

}  // namespace syclone::portable
