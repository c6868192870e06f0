// Checking and measuring many gradients in one launch. portable/update.hpp lists these kernels.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/shape.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// The compilers' own vector, whose arithmetic is one SIMD instruction.
using FourFloats = float __attribute__((vector_size(4 * sizeof(float))));

/// Comparing vectors gives a lane of all ones for each that holds.
inline bool holds_for_all(int holds) { return holds != 0; }
inline bool holds_for_all(decltype(FourFloats{} == 0) holds) {
  return (holds[0] & holds[1] & holds[2] & holds[3]) != 0;
}

/// False for NaN.
template <class Values, class T>
auto is_within(Values values, T limit) {
  return (values <= limit) & (values >= -limit);
}

/// Two floats that start as zeros. The first becomes NaN when a check meets a number that is not
/// finite, and the second infinite when it meets a finite one past its limit.
struct Alarm {
  static constexpr int size = 2;

  void raise(bool is_finite) const {
    using Limits = std::numeric_limits<float>;
    raise_flag(words + (is_finite ? 1 : 0),
               std::bit_cast<std::int32_t>(is_finite ? Limits::infinity() : Limits::quiet_NaN()));
  }

  std::int32_t* words;
};

/// How the indices of one launch divide several dense arrays. An index has `run` vectors, which lie
/// `spread` apart: the work-items of a sub-group then read neighbouring addresses.
struct ArrayShares {
  static constexpr int capacity = 48;  ///< OpenCL promises a kernel only 1 KiB of arguments.
  static constexpr std::uint32_t run = 32;
  static constexpr std::uint32_t block = 32;  ///< Each array has whole blocks of indices.

  void append(std::int64_t size, int width) {
    firsts.at(length) = count;
    sizes.at(length++) = static_cast<std::uint32_t>(size);
    count += static_cast<std::uint32_t>(ceil_div(size, std::int64_t{width} * run * block)) * block;
  }

  [[nodiscard]] int find(std::uint32_t index) const {
    int array = 0;
    for (int step = std::bit_floor(unsigned{capacity}); step > 0; step /= 2) {
      if (array + step < length && firsts[array + step] <= index) array += step;
    }
    return array;
  }

  std::uint32_t spread = 1;  ///< 1 or `block`.
  std::uint32_t count = 0;
  int length = 0;
  std::array<std::uint32_t, capacity> firsts{};
  std::array<std::uint32_t, capacity> sizes{};
};

template <class T>
struct Arrays {
  using Values = std::conditional_t<std::is_same_v<T, float>, FourFloats, T>;
  static constexpr int width = std::is_same_v<Values, FourFloats> ? 4 : 1;

  /// Vectors that are loaded at once.
  using Batch = std::array<Values, 8>;

  /// Calls `visit` with each batch of an index, filled up with zeros past an array's end.
  template <class Visitor>
  void for_each(std::uint32_t index, const Visitor& visit) const {
    constexpr std::uint32_t size = std::tuple_size_v<Batch>;
    const int array = shares.find(index);
    const std::uint32_t spread = shares.spread;
    const std::uint32_t own = index - shares.firsts[array];
    const std::uint32_t lane = own & (spread - 1);
    const std::uint32_t first = (own - lane) * ArrayShares::run + lane;
    const std::uint32_t whole = shares.sizes[array] / width;
    const std::uint32_t end = std::min(first + ArrayShares::run * spread, whole);
    const auto* vectors = reinterpret_cast<const Values*>(elements[array]);
    std::uint32_t at = first;
    for (; at + (size - 1) * spread < end; at += size * spread) {
      Batch batch;
#pragma GCC unroll 8
      for (std::uint32_t turn = 0; turn < size; ++turn) batch[turn] = vectors[at + turn * spread];
      visit(batch);
    }
    for (; at < end; at += spread) visit(Batch{vectors[at]});
    for (at = whole * width; own == 0 && at < shares.sizes[array]; ++at)
      visit(Batch{Values{elements[array][at]}});
  }

  ArrayShares shares;
  std::array<const T*, ArrayShares::capacity> elements{};
};

/// What an array stays below if its terms have raised no doubts.
inline constexpr float modest_sum = 0x1p56F;

/// Raises the alarm for an element that is not within the limit.
template <class T>
struct Screen {
  Arrays<T> arrays;
  const T* limit;
  const std::int32_t* doubts;  ///< The alarm of the arrays' terms, if those were screened.
  Alarm alarm;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    if (doubts != nullptr && (doubts[0] | doubts[1]) == 0 && *limit >= modest_sum) return;
    if (!are_within(index, *limit)) alarm.raise(are_within(index, std::numeric_limits<T>::max()));
  }

 private:
  [[nodiscard]] bool are_within(std::uint32_t index, T bound) const {
    using Values = Arrays<T>::Values;
    auto holds = is_within(Values{}, bound);
    arrays.for_each(index, [&](const auto& batch) {
#pragma GCC unroll 8
      for (const Values values : batch) holds &= is_within(values, bound);
    });
    return holds_for_all(holds);
  }
};

/// Takes the squares of float32's largest numbers far enough down to be summed.
inline constexpr float shrinkage = 0x1p-80F;

/// Gives two sums for each index: that of the squares, and that of the shrunk elements' squares.
template <class T>
struct SumSquares {
  Arrays<T> arrays;
  T* sums;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const T sum = sums[2 * index] = sum_squares(index, 1);
    sums[2 * index + 1] =
        math::isinf(sum) ? sum_squares(index, shrinkage) : sum * shrinkage * shrinkage;
  }

 private:
  [[nodiscard]] T sum_squares(std::uint32_t index, T factor) const {
    using Values = Arrays<T>::Values;
    Values squares{};
    arrays.for_each(index, [&](const auto& batch) {
      Values part{};
#pragma GCC unroll 8
      for (const Values values : batch) part += (values * factor) * (values * factor);
      squares += part;
    });
    if constexpr (std::is_same_v<Values, T>) {
      return squares;
    } else {
      return squares[0] + squares[1] + squares[2] + squares[3];
    }
  }
};

}  // namespace syclone::portable
