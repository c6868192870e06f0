// Moves a warp's sums to and from a slab: sixteen `swizzled` rows of local memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/nvidia/sm90/wgmma.hpp"

namespace syclone::gpu::hopper {

template <class Stored>
class Slab {
 public:
  static constexpr int columns = row_bytes / sizeof(Stored);
  static constexpr int fragments = columns / 8;

  /// `address` is a multiple of 1024.
  explicit Slab(std::uint32_t address) : address_(address), lane_(nvidia::fresh_lane()) {}

  /// Replaces each sum by `function(sum, x)`, where x lies in its place here.
  template <class Function>
  void combine_into(nvidia::Fragment* sums, const Function& function) const {
    // Pinning each sum keeps the compiler from first loading all the terms.
    const auto combine = [&](nvidia::Fragment* from, int pair, const Floats<2>& values) {
#pragma unroll
      for (int index = 0; index < 2; ++index) {
        float& sum = from[pair / 2][pair % 2 * 2 + index];
        pin(sum = function(sum, values[index]));
      }
    };
    if constexpr (std::is_same_v<Stored, float>) {
#pragma unroll
      for (int index = 0; index < 2 * fragments; ++index)
        combine(sums, index, *local<Floats<2>>(pair(index)));
    } else {
#pragma unroll
      for (int first = 0; first < fragments; first += 2) {
        const nvidia::Matrices pairs = nvidia::load_matrices(matrices(first));
#pragma unroll
        for (int index = 0; index < 4; ++index)
          combine(sums + first, index,
                  convert_run<float>(sycl::bit_cast<Run<Stored, 2>>(pairs[index])));
      }
    }
  }

  void write(const nvidia::Fragment* sums) const {
    if constexpr (std::is_same_v<Stored, float>) {
#pragma unroll
      for (int index = 0; index < 2 * fragments; ++index) {
        const float* values = &sums[index / 2][index % 2 * 2];
        *local<Floats<2>>(pair(index)) = {{values[0], values[1]}};
      }
    } else {
#pragma unroll
      for (int first = 0; first < fragments; first += 2) write_two(sums + first, first);
    }
  }

  /// Writes `function(sum)` as halves. It may change the sum.
  template <class Function>
  void write(nvidia::Fragment* sums, const Function& function) const {
#pragma unroll
    for (int first = 0; first < fragments; first += 2) {
      std::array<nvidia::Fragment, 2> values;
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        float& sum = sums[first + index / 4][index % 4];
        values[index / 4][index % 4] = function(sum);
        pin(sum);
      }
      write_two(values.data(), first);
    }
  }

  /// Copies a corner of it out element by element, for rows that the copy engine cannot take.
  void copy_to(Stored* to, int row_stride, int row_count, int column_count) const {
#pragma nounroll
    for (int column = lane_; column < sycl::min(int{columns}, column_count); column += 32) {
#pragma unroll 4
      for (int row = 0; row < row_count; ++row)
        to[row * row_stride + column] = *local<Stored>(at(row, column));
    }
  }

 private:
  void write_two(const nvidia::Fragment* values, int first) const {
    const nvidia::Matrices m = nvidia::narrow<Stored>(values[0], values[1]);
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(matrices(first)),
        "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
        : "memory");
  }

  [[nodiscard]] std::uint32_t at(unsigned row, unsigned column) const {
    return (address_ + row * row_bytes + row % 8 * vector_bytes) ^
           column * unsigned{sizeof(Stored)};
  }

  /// This lane's half of a fragment.
  [[nodiscard]] std::uint32_t pair(int index) const {
    return (at(lane_ / 4, lane_ % 4 * 2) ^ index / 2 * 8 * unsigned{sizeof(Stored)}) +
           index % 2 * 8 * row_bytes;
  }

  /// The row that this lane names, of the matrices under two fragments.
  [[nodiscard]] std::uint32_t matrices(int first) const {
    return at(lane_ % 16, lane_ / 16 * 8) ^ first * vector_bytes;
  }

  std::uint32_t address_;
  unsigned lane_;
};

}  // namespace syclone::gpu::hopper
