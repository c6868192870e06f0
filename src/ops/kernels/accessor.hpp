// Reading numbers that are stored in one precision and computed with in another. Kernels that wait
// for memory then have the speed of the first and the rounding errors of the second.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "core/scalar.hpp"

namespace syclone {

/// A float or a double without the end of its fraction. It keeps the range.
template <class Full, class Bits>
struct Truncated {
  using Word = std::conditional_t<sizeof(Full) == 4, std::uint32_t, std::uint64_t>;
  static constexpr int dropped = 8 * (sizeof(Full) - sizeof(Bits));

  Truncated() = default;

  /// Rounds a finite number to the nearest.
  explicit Truncated(Full value)
      : bits(static_cast<Bits>((std::bit_cast<Word>(value) + (Word{1} << (dropped - 1))) >>
                               dropped)) {}

  [[nodiscard]] Full widened() const { return std::bit_cast<Full>(Word{bits} << dropped); }

  Bits bits;
};

template <class Arithmetic, class Storage>
struct Accessor {
  Arithmetic operator[](std::int64_t index) const {
    if constexpr (std::is_same_v<Arithmetic, Storage>) {
      return data[index];
    } else if constexpr (requires { data->widened(); }) {
      return data[index].widened();
    } else {
      return convert<Arithmetic>(data[index]);
    }
  }

  const Storage* data;
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  friend Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }

  T real;
  T imag;
};

/// The dot products of a matrix's rows with a vector, in `parts` partial sums each.
template <class Arithmetic, class Storage>
struct DotsProblem {
  Accessor<Arithmetic, Storage> matrix;
  Accessor<Arithmetic, Storage> vector;  ///< Null stands for ones.
  Sink sums;                             ///< [row, part].
  std::int64_t row_stride;
  std::int32_t rows;
  std::int32_t length;
  std::int32_t parts;
  std::int32_t part_length;

  [[nodiscard]] std::int32_t length_of(std::int32_t part) const {
    return part + 1 < parts ? part_length : length - part * part_length;
  }
};

}  // namespace syclone
