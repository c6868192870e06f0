// Hopper's wgmma, with which four warps multiply straight from local memory.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/nvidia/products.hpp"
#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu::hopper {

/// A work-item's share of 64 rows of sums. Each warp has sixteen rows, as `nvidia::Fragment`s.
template <int Columns>
using Band = std::array<nvidia::Fragment, Columns / 8>;

/// What lies at a `nvidia::shared_address`.
template <class T>
T* local(std::uint32_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): local addresses are held as 32 bits.
  return (T*)reinterpret_cast<__attribute__((address_space(3))) T*>(std::uintptr_t{address});
}

/// Describes a matrix of `swizzled` rows at a multiple of 1024 bytes, from one of its chunks on.
inline std::uint64_t describe(std::uint32_t address, std::uint32_t chunk) {
  constexpr std::uint64_t layout = std::uint64_t{8} * row_chunks << 32 | 1ULL << 62;
  return layout | (((address & 0x3FFFF) / vector_bytes | 1U << 16) + chunk);
}

/// The same for a matrix that is read across, and lies in panels of whole rows, `panel_chunks`
/// apart.
inline std::uint64_t describe_panels(std::uint32_t address, std::uint32_t chunk,
                                     std::uint32_t panel_chunks) {
  return describe(address, chunk) + ((panel_chunks - 1) << 16);
}

/// Lets wgmma and the copy engine see what this work-item wrote to local memory.
inline void publish_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Keeps the compiler from moving a use of a sum across this point.
inline void pin(float& sum) { asm volatile("" : "+f"(sum)); }

template <class Part, std::size_t Count>
void pin(std::array<Part, Count>& sums) {
#pragma unroll
  for (std::size_t index = 0; index < Count; ++index) pin(sums[index]);
}

/// Sums for `wgmma_anew` to overwrite, which cost no instruction.
template <int Columns>
Band<Columns> unspecified() {
  Band<Columns> band;
#pragma unroll
  for (int index = 0; index < Columns / 2; ++index)
    asm volatile("" : "=f"(band[index / 4][index % 4]));
  return band;
}

inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until no more than `Pending` batches of products are incomplete.
template <int Pending>
void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
#define SYCLONE_4(at) "+f"(c[at][0]), "+f"(c[at][1]), "+f"(c[at][2]), "+f"(c[at][3])
#define SYCLONE_16(at) SYCLONE_4(at), SYCLONE_4((at) + 1), SYCLONE_4((at) + 2), SYCLONE_4((at) + 3)
#define SYCLONE_32(at) SYCLONE_16(at), SYCLONE_16((at) + 4)
#define SYCLONE_TO_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SYCLONE_TO_64 SYCLONE_TO_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SYCLONE_TO_96 SYCLONE_TO_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SYCLONE_TO_128 SYCLONE_TO_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SYCLONE_WGMMA "wgmma.mma_async.sync.aligned.m64n"
#define SYCLONE_FROM_MEMORY(kind, flags) \
  if constexpr (Count == 8) { \
    asm volatile(SYCLONE_WGMMA "64" kind " {" SYCLONE_TO_32 "}, %32, %33, " flags \
                 : SYCLONE_32(0) : "l"(a), "l"(b)); \
  } else if constexpr (Count == 10) { \
    asm volatile(SYCLONE_WGMMA "80" kind " {" SYCLONE_TO_32 ", %32, %33, %34, %35, %36, %37, %38, %39}, %40, %41, " flags \
                 : SYCLONE_32(0), SYCLONE_4(8), SYCLONE_4(9) : "l"(a), "l"(b)); \
  } else if constexpr (Count == 16) { \
    asm volatile(SYCLONE_WGMMA "128" kind " {" SYCLONE_TO_64 "}, %64, %65, " flags \
                 : SYCLONE_32(0), SYCLONE_32(8) : "l"(a), "l"(b)); \
  } else if constexpr (Count == 24) { \
    asm volatile(SYCLONE_WGMMA "192" kind " {" SYCLONE_TO_96 "}, %96, %97, " flags \
                 : SYCLONE_32(0), SYCLONE_32(8), SYCLONE_32(16) : "l"(a), "l"(b)); \
  } else { \
    static_assert(Count == 32); \
    asm volatile(SYCLONE_WGMMA "256" kind " {" SYCLONE_TO_128 "}, %128, %129, " flags \
                 : SYCLONE_32(0), SYCLONE_32(8), SYCLONE_32(16), SYCLONE_32(24) : "l"(a), "l"(b)); \
  }
#define SYCLONE_A "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
#define SYCLONE_FROM_REGISTERS(kind) \
  if constexpr (Count == 8) { \
    asm volatile(SYCLONE_WGMMA "64" kind " {" SYCLONE_TO_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;" \
                 : SYCLONE_32(0) : SYCLONE_A); \
  } else if constexpr (Count == 16) { \
    asm volatile(SYCLONE_WGMMA "128" kind " {" SYCLONE_TO_64 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;" \
                 : SYCLONE_32(0), SYCLONE_32(8) : SYCLONE_A); \
  } else { \
    static_assert(Count == 32); \
    asm volatile(SYCLONE_WGMMA "256" kind " {" SYCLONE_TO_128 "}, {%128, %129, %130, %131}, %132, 1, 1, 1, 1;" \
                 : SYCLONE_32(0), SYCLONE_32(8), SYCLONE_32(16), SYCLONE_32(24) : SYCLONE_A); \
  }
// clang-format on

/// Names float8_e4m3fn.
struct Float8 {
  std::uint8_t bits;
};

/// c += a b, over two chunks of k. Floats count as tf32. With integers, `T` is the type of a, b is
/// int8, and the bits of c are int32.
template <class T, std::size_t Count>
void wgmma(std::array<nvidia::Fragment, Count>& c, std::uint64_t a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_FROM_MEMORY("k16.f32.f16.f16", "1, 1, 1, 0, 0;")
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    SYCLONE_FROM_MEMORY("k16.f32.bf16.bf16", "1, 1, 1, 0, 0;")
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    SYCLONE_FROM_MEMORY("k32.s32.u8.s8", "1;")
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    SYCLONE_FROM_MEMORY("k32.s32.s8.s8", "1;")
  } else if constexpr (std::is_same_v<T, Float8>) {
    SYCLONE_FROM_MEMORY("k32.f32.e4m3.e4m3", "1, 1, 1;")
  } else {
    SYCLONE_FROM_MEMORY("k8.f32.tf32.tf32", "1, 1, 1;")
  }
}

/// c = a b, for halves.
template <class T, std::size_t Count>
void wgmma_anew(std::array<nvidia::Fragment, Count>& c, std::uint64_t a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_FROM_MEMORY("k16.f32.f16.f16", "0, 1, 1, 0, 0;")
  } else {
    SYCLONE_FROM_MEMORY("k16.f32.bf16.bf16", "0, 1, 1, 0, 0;")
  }
}

/// c += a b for halves, where each factor is sixteen whole rows, one for each k.
template <class T, std::size_t Count>
void wgmma_across(std::array<nvidia::Fragment, Count>& c, std::uint64_t a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_FROM_MEMORY("k16.f32.f16.f16", "1, 1, 1, 1, 1;")
  } else {
    SYCLONE_FROM_MEMORY("k16.f32.bf16.bf16", "1, 1, 1, 1, 1;")
  }
}

/// The same where only b is.
template <class T, std::size_t Count>
void wgmma_across_b(std::array<nvidia::Fragment, Count>& c, std::uint64_t a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_FROM_MEMORY("k16.f32.f16.f16", "1, 1, 1, 0, 1;")
  } else {
    SYCLONE_FROM_MEMORY("k16.f32.bf16.bf16", "1, 1, 1, 0, 1;")
  }
}

/// The same for halves with `a` in registers. Here `b` is sixteen whole rows, one for each k.
template <class T, std::size_t Count>
void wgmma(std::array<nvidia::Fragment, Count>& c, const nvidia::Matrices& a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    SYCLONE_FROM_REGISTERS("k16.f32.f16.f16")
  } else {
    SYCLONE_FROM_REGISTERS("k16.f32.bf16.bf16")
  }
}

#undef SYCLONE_FROM_REGISTERS
#undef SYCLONE_A
#undef SYCLONE_FROM_MEMORY
#undef SYCLONE_WGMMA
#undef SYCLONE_TO_128
#undef SYCLONE_TO_96
#undef SYCLONE_TO_64
#undef SYCLONE_TO_32
#undef SYCLONE_32
#undef SYCLONE_16
#undef SYCLONE_4

/// Starts one step of k for bands whose rows follow each other at `a`. A factor that is read across
/// lies in square panels.
template <class T, Across Reading = Across::neither, class Sums, std::size_t Bands>
void start_step(std::array<Sums, Bands>& bands, std::uint32_t a, std::uint32_t b) {
  constexpr int panel_chunks = HopperSchedule::band_rows * row_chunks;
  begin_products();
#pragma unroll
  for (int chunk = 0; chunk < row_chunks; chunk += 2) {
    const int across = chunk * 8 * row_chunks;
#pragma unroll
    for (std::size_t band = 0; band < Bands; ++band) {
      if constexpr (Reading == Across::neither) {
        wgmma<T>(bands[band], describe(a, band * panel_chunks + chunk), describe(b, chunk));
      } else if constexpr (Reading == Across::b) {
        wgmma_across_b<T>(bands[band], describe(a, band * panel_chunks + chunk),
                          describe_panels(b, across, panel_chunks));
      } else {
        wgmma_across<T>(bands[band], describe_panels(a, band * panel_chunks + across, panel_chunks),
                        describe_panels(b, across, panel_chunks));
      }
    }
  }
  end_products();
}

template <class Sums, std::size_t Bands>
void finish_steps(std::array<Sums, Bands>& bands) {
  await_products<0>();
  pin(bands);
}

}  // namespace syclone::gpu::hopper
