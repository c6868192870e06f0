// The tile interface on Hopper's wgmma, which multiplies straight from local memory.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/gpu/tile_nvidia.hpp"

namespace syclone::gpu::hopper {

struct AsyncCopier : nvidia::AsyncCopier {
  template <int Pending>
  static void wait() {
    nvidia::AsyncCopier::wait<Pending>();
    // wgmma reads through another proxy than the one that the copies wrote through.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
};

/// The work-group is one warpgroup, and holds the tile as bands of 64 rows.
/// `swizzled` is the layout that the hardware calls 128-byte swizzling.
template <class T, class TileShape>
class WgmmaMultiplier {
 public:
  explicit WgmmaMultiplier(int thread) : thread_(thread) {}

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    const std::uint64_t left = describe(a);
    const std::uint64_t right = describe(b);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int chunk = 0; chunk < row_chunks; chunk += 2) {
#pragma unroll
      for (int band = 0; band < bands; ++band) {
        wgmma(sums_[band], left + band * band_rows * row_chunks + chunk, right + chunk);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    meanwhile();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Tells the compiler that the sums have only now arrived.
#pragma unroll
    for (Band& band : sums_) {
#pragma unroll
      for (float& sum : band) asm volatile("" : "+f"(sum));
    }
  }

  void spill(float* tile, int row_stride) const {
    const int lane = thread_ % 32;
    float* corner = tile + (thread_ / 32 * 16 + lane / 4) * row_stride + lane % 4 * 2;
#pragma unroll
    for (int band = 0; band < bands; ++band) {
#pragma unroll
      for (int pair = 0; pair < TileShape::columns / 4; ++pair) {
        store_run(corner + (band * band_rows + pair % 2 * 8) * row_stride + pair / 2 * 8,
                  Floats<2>{{sums_[band][2 * pair], sums_[band][2 * pair + 1]}});
      }
    }
  }

 private:
  static constexpr int band_rows = 64;
  static constexpr int bands = TileShape::rows / band_rows;
  using Band = std::array<float, TileShape::columns / 2>;

  /// A matrix descriptor: the address in chunks, the distance between groups of eight rows, and
  /// the swizzle. The address must be a multiple of 1024, as local memory's start is.
  static std::uint64_t describe(const Chunk* matrix) {
    constexpr std::uint64_t layout = 1ULL << 16 | std::uint64_t{8} * row_chunks << 32 | 1ULL << 62;
    return layout | (nvidia::shared_address(matrix) & 0x3FFFF) / vector_bytes;
  }

  // clang-format off
#define SYCLONE_4(at) "+f"(c[at]), "+f"(c[(at) + 1]), "+f"(c[(at) + 2]), "+f"(c[(at) + 3])
#define SYCLONE_16(at) SYCLONE_4(at), SYCLONE_4((at) + 4), SYCLONE_4((at) + 8), SYCLONE_4((at) + 12)
#define SYCLONE_FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, " \
  "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SYCLONE_NEXT_32 \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SYCLONE_WGMMA(type) \
  if constexpr (TileShape::columns == 64) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
                 " {" SYCLONE_FIRST_32 "}, %32, %33, 1, 1, 1, 0, 0;" \
                 : SYCLONE_16(0), SYCLONE_16(16) : "l"(a), "l"(b)); \
  } else { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type \
                 " {" SYCLONE_FIRST_32 ", " SYCLONE_NEXT_32 "}, %64, %65, 1, 1, 1, 0, 0;" \
                 : SYCLONE_16(0), SYCLONE_16(16), SYCLONE_16(32), SYCLONE_16(48) \
                 : "l"(a), "l"(b)); \
  }
  // clang-format on

  static void wgmma(Band& c, std::uint64_t a, std::uint64_t b) {
    static_assert(TileShape::columns == 64 || TileShape::columns == 128);
    if constexpr (std::is_same_v<T, Float16>) {
      SYCLONE_WGMMA("f16")
    } else {
      SYCLONE_WGMMA("bf16")
    }
  }

#undef SYCLONE_WGMMA
#undef SYCLONE_NEXT_32
#undef SYCLONE_FIRST_32
#undef SYCLONE_16
#undef SYCLONE_4

  int thread_;
  std::array<Band, bands> sums_{};
};

}  // namespace syclone::gpu::hopper
