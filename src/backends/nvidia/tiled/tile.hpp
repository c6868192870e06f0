// Tiles on NVIDIA's sm_80 instructions: cp.async, ldmatrix and mma.sync.
#pragma once

#include <array>
#include <cstdint>

#include <type_traits>

#include "backends/nvidia/tiled/stage.hpp"

namespace syclone::gpu::nvidia {

inline std::uint32_t shared_address(const void* pointer) {
  using Shared = const __attribute__((address_space(3))) void*;
  return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>((Shared)pointer));
}

/// The first lane's value, which the compiler then knows to be the same in all.
inline int uniform(int value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(value));
  return value;
}

/// The work-item's number. What follows from it is not moved out of a loop, to hold registers
/// there.
inline unsigned fresh_thread() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

inline unsigned fresh_lane() { return fresh_thread() % 32; }

struct AsyncCopier {
  static void copy(Chunk* to, const void* from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? vector_bytes : 0)
                 : "memory");
  }

  static void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  template <int Pending>
  static void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  }
};

using Matrices = std::array<std::uint32_t, 4>;  ///< A lane's share of four 8 x 8 matrices.
using Fragment = std::array<float, 4>;          ///< Its share of 16 x 8 sums.

inline Matrices load_matrices(std::uint32_t address) {
  Matrices m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
  return m;
}

/// c += a b, over two chunks of k: `a` has sixteen rows and `b` eight. Floats must be tf32.
template <class T>
void mma(Fragment& c, const Matrices& a, std::uint32_t b0, std::uint32_t b1) {
#define SYCLONE_MMA(depth, type)                                                      \
  asm volatile("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type          \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_MMA("16", "f16");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    SYCLONE_MMA("16", "bf16");
  } else {
    SYCLONE_MMA("8", "tf32");
  }
#undef SYCLONE_MMA
}

/// Tensor cores would cut a float's low bits off, so it is rounded first.
template <class T>
Matrices load_factor(std::uint32_t address) {
  Matrices m = load_matrices(address);
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll
    for (std::uint32_t& word : m)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(sycl::bit_cast<float>(word)));
  }
  return m;
}

/// Writes a lane's share of a fragment, from its first element's place on.
inline void spill(const Fragment& sums, float* to, int row_stride) {
  store_run(to, Floats<2>{{sums[0], sums[1]}});
  store_run(to + 8 * row_stride, Floats<2>{{sums[2], sums[3]}});
}

inline Matrices load_transposed(std::uint32_t address) {
  Matrices m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(address)
               : "memory");
  return m;
}

/// Two fragments side by side, rounded to `T`, as the left factor of `mma`.
template <class T>
Matrices narrow(const Fragment& left, const Fragment& right) {
  const auto pack = [](float low, float high) {
    std::uint32_t pair;
    if constexpr (std::is_same_v<T, Float16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
  };
  return {pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]),
          pack(right[2], right[3])};
}

/// Subnormal results become zero.
inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Within 2e-7 of tanh, which the instruction of that name is far from.
inline float quick_tanh(float x) { return 2 * logistic(2 * x) - 1; }

/// Four warps each hold a quarter of the tile, as 16 x 8 fragments.
template <class T, class TileShape>
class MmaMultiplier {
 public:
  explicit MmaMultiplier(int thread)
      : lane_(thread % 32),
        row_(thread / 64 * (TileShape::rows / 2)),
        column_(thread / 32 % 2 * (TileShape::columns / 2)) {}

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    meanwhile();
#pragma unroll
    for (int chunk = 0; chunk < row_chunks; chunk += 2) {
      // Moving by sixteen rows leaves the swizzle as it is.
      const std::uint32_t a_start =
          shared_address(a + swizzled(row_ + lane_ % 16, chunk + lane_ / 16));
      const std::uint32_t b_start =
          shared_address(b + swizzled(column_ + lane_ / 16 * 8 + lane_ % 8, chunk + lane_ / 8 % 2));
      std::array<Matrices, rows> left;
      std::array<Matrices, columns / 2> right;
#pragma unroll
      for (int i = 0; i < rows; ++i) left[i] = load_factor<T>(a_start + i * fragment_bytes);
#pragma unroll
      for (int j = 0; j < columns / 2; ++j) right[j] = load_factor<T>(b_start + j * fragment_bytes);
#pragma unroll
      for (int i = 0; i < rows; ++i) {
#pragma unroll
        for (int j = 0; j < columns; ++j) {
          mma<T>(sums_[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  void spill(float* tile, int row_stride) const {
    float* corner = tile + (row_ + lane_ / 4) * row_stride + column_ + lane_ % 4 * 2;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < columns; ++j)
        nvidia::spill(sums_[i][j], corner + i * 16 * row_stride + j * 8, row_stride);
    }
  }

 private:
  static constexpr int rows = TileShape::rows / 2 / 16;
  static constexpr int columns = TileShape::columns / 2 / 8;
  static constexpr int fragment_bytes = 16 * row_bytes;

  int lane_;
  int row_;
  int column_;
  std::array<std::array<Fragment, columns>, rows> sums_{};
};

}  // namespace syclone::gpu::nvidia
