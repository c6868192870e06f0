// A tile of c stays in registers while k advances. Rows of a are broadcast from where they lie,
// through one pointer per row and tap, so a convolution needs no unfolded copy of its input.
#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/strips.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

template <Words W>
constexpr bool is_compiled = W == Words::floats || W == Words::int16_pairs;

template <Words W>
HWY_INLINE void multiply_add(Vec& sum, Vec a, const float* vector, [[maybe_unused]] bool is_later) {
  const Vec b = hn::Load(tag, vector);
  if constexpr (W == Words::floats) {
    accumulate(sum, a, b);
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    Vec products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
        : "+" SYCLONE_VECTOR(sum.raw), "=&" SYCLONE_VECTOR(products.raw)
        : SYCLONE_VECTOR(a.raw), SYCLONE_VECTOR(b.raw));
#else
    const hn::Repartition<std::int16_t, Tag> halves;
    sum = from_bits(hn::Add(to_bits(sum), hn::WidenMulPairwiseAdd(int_tag, hn::BitCast(halves, a),
                                                                  hn::BitCast(halves, b))));
#endif
  }
}

#ifdef SYCLONE_DOT_QUADS
template <>
constexpr bool is_compiled<Words::int8_quads> = true;

template <>
HWY_INLINE void multiply_add<Words::int8_quads>(Vec& sum, Vec a, const float* vector,
                                                [[maybe_unused]] bool is_later) {
  const Vec b = hn::Load(tag, vector);
  asm(SYCLONE_DOT_QUADS
      : "+" SYCLONE_VECTOR(sum.raw)
      : SYCLONE_VECTOR(a.raw), SYCLONE_VECTOR(b.raw));
}
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
template <>
constexpr bool is_compiled<Words::checked_quads> = true;

template <>
HWY_INLINE void multiply_add<Words::checked_quads>(Vec& sum, Vec a, const float* vector,
                                                   [[maybe_unused]] bool is_later) {
  const Vec b = hn::Load(tag, vector);
  const auto ones = hn::Set(hn::Repartition<std::int16_t, Tag>(), 1);
  Vec products;
#define SYCLONE_CHECKED_DOT(b_operand)                                  \
  asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0" \
      : "+" SYCLONE_VECTOR(sum.raw), "=&" SYCLONE_VECTOR(products.raw)  \
      : SYCLONE_VECTOR(a.raw), b_operand, SYCLONE_VECTOR(ones.raw))
  // A full tile leaves no register for the later vectors of b.
  if (is_later) {
    SYCLONE_CHECKED_DOT("m"(*reinterpret_cast<const Vec*>(vector)));
  } else {
    SYCLONE_CHECKED_DOT(SYCLONE_VECTOR(b.raw));
  }
#undef SYCLONE_CHECKED_DOT
}
#endif

#ifdef SYCLONE_DOT_BFLOAT16
template <>
constexpr bool is_compiled<Words::bfloat16_pairs> = true;

template <>
HWY_INLINE void multiply_add<Words::bfloat16_pairs>(Vec& sum, Vec a, const float* vector,
                                                    [[maybe_unused]] bool is_later) {
  const Vec b = hn::Load(tag, vector);
  asm(SYCLONE_DOT_BFLOAT16
      : "+" SYCLONE_VECTOR(sum.raw)
      : SYCLONE_VECTOR(a.raw), SYCLONE_VECTOR(b.raw));
}
#endif

/// Which tile of `Strips` is meant, and where its operands begin.
struct Place {
  std::int64_t column;
  std::int64_t a_offset;
  const float* b;
  std::uintptr_t ahead;  ///< What to prefetch. It may pass the end of b, as a pointer may not.
  float* c;
  const float* residual;
};

template <Words W, bool Prefetches, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Strips& s, const Place& at, int first_prefetched_row,
                              Registers<Rows, Vectors>& sums) {
  constexpr int unroll = 4;
  const float* b = at.b;
  std::uintptr_t ahead = at.ahead;
  const std::int64_t depth = s.segment_depth;
  const std::int64_t step_bytes = s.prefetch_step;
  const float* const* rows = s.a;
  for (int segment = s.segments; segment > 0; --segment, rows += tile_rows) {
    std::array<const float*, Rows> a;
    HWY_UNROLL(8)
    for (int row = 0; row < Rows; ++row) a[row] = rows[row] + at.a_offset;
    // The tiles of a strip take turns to prefetch two rows of the next strip.
    const std::array below{
        rows[first_prefetched_row] + at.a_offset + s.a_strip_stride,
        rows[std::min(first_prefetched_row + 1, Rows - 1)] + at.a_offset + s.a_strip_stride};
    const auto step = [&](std::int64_t k) SYCLONE_INLINE_LAMBDA {
      sums.for_each([&](Vec& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
        multiply_add<W>(sum, splat(a[row][k]), b + column, column > 0);
      });
      b += panel;
    };
    std::int64_t k = 0;
    for (; k + unroll <= depth; k += unroll) {
      HWY_UNROLL(4)
      for (int offset = 0; offset < unroll; ++offset) {
        if (Prefetches && offset % 2 == 0) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): see `Place`.
          __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
          ahead += step_bytes;
        } else if (Prefetches) {
          __builtin_prefetch(below[offset / 2] + k, 0, 2);
        }
        step(k + offset);
      }
    }
    for (; k < depth; ++k) step(k);
  }
}

/// Adds earlier blocks' sums, finishes and stores. Each vector has `count` lanes inside c.
template <Words W, int Rows, int Vectors>
HWY_INLINE void store_tile(const Strips& s, const Place& at, Registers<Rows, Vectors>& sums,
                           int count) {
  const Finish& f = s.finish;
  const std::int64_t column = at.column;
  if (s.accumulates) {
    sums.for_each_at(at.c, s.c_stride, [&](Vec& x, const float* from) SYCLONE_INLINE_LAMBDA {
      const Vec earlier = load(from, count);
      x = holds_codes(W) ? from_bits(hn::Add(to_bits(x), to_bits(earlier))) : hn::Add(x, earlier);
    });
  }
  if (holds_quads(W) && f.column_sums != nullptr) {
    const std::int32_t* totals = f.column_sums + (at.b - s.b);
    sums.for_each([&](Vec& x, int, int lane) SYCLONE_INLINE_LAMBDA {
      x = from_bits(hn::NegMulAdd(hn::Load(int_tag, totals + lane),
                                  hn::Set(int_tag, f.a_zero_point), to_bits(x)));
    });
  }
  if (f.scales != nullptr) {
    sums.for_each([&](Vec& x, int, int lane) SYCLONE_INLINE_LAMBDA {
      x = hn::Mul(holds_codes(W) ? hn::ConvertTo(tag, to_bits(x)) : x,
                  load(f.scales + column + lane, count));
    });
  }
  if (HWY_UNLIKELY(f.scale != 1)) sums.scale(f.scale);
  if (f.bias != nullptr) sums.add_row(f.bias + column, count);
  if (f.residual != nullptr) sums.add(at.residual, f.residual_stride, count);
  if (f.clamps) sums.clamp(f.lowest, f.highest);
  sums.store_to(at.c, s.c_stride, count);
}

template <int Rows, int Vectors>
HWY_INLINE void prefetch_tile(const float* row, std::int64_t stride) {
  HWY_UNROLL(8)
  for (int index = 0; index < Rows; ++index, row = opaque(row + stride))
    prefetch(row, Vectors * lanes);
}

/// Only `count` lanes of its last vector lie inside c.
template <Words W, int Rows, int Vectors>
HWY_INLINE void store_ragged_tile(const Strips& s, const Place& at, Registers<Rows, Vectors>& sums,
                                  int count) {
  const auto store_part = [&]<int Width>(Registers<Rows, Width> part, int first,
                                         int filled) SYCLONE_INLINE_LAMBDA {
    part.for_each([&](Vec& x, int row, int lane)
                      SYCLONE_INLINE_LAMBDA { x = sums.values[row][(first + lane) / lanes]; });
    store_tile<W>(s,
                  {.column = at.column + first,
                   .b = at.b + first,
                   .c = at.c + first,
                   .residual = at.residual == nullptr ? nullptr : at.residual + first},
                  part, filled);
  };
  if constexpr (Vectors > 1) store_part(Registers<Rows, Vectors - 1>{}, 0, lanes);
  store_part(Registers<Rows, 1>{}, (Vectors - 1) * lanes, count);
}

/// If it `IsRagged`, the last vector of each tile has only `filled` lanes inside c.
template <Words W, bool Prefetches, int Rows, int Vectors, bool IsRagged = false>
HWY_NOINLINE void multiply_panels(const Strips& s, int strips, int first_panel, int end_panel,
                                  int filled) {
  const std::int64_t strip_prefetch = s.prefetch_step * s.segment_depth * s.segments / 2;
  for (std::int64_t strip = 0; strip < strips; ++strip) {
    const std::int64_t column = std::int64_t{first_panel} * panel;
    const float* const b = s.b + first_panel * s.panel_stride;
    Place at{column,
             s.a_offset + strip * s.a_strip_stride,
             b,
             reinterpret_cast<std::uintptr_t>(b) + s.prefetch_distance + strip * strip_prefetch,
             s.c + strip * Rows * s.c_stride + column,
             s.finish.residual == nullptr
                 ? nullptr
                 : s.finish.residual + strip * Rows * s.finish.residual_stride + column};
    for (int index = 0; index < end_panel - first_panel; ++index) {
      if (at.residual != nullptr)
        prefetch_tile<Rows, Vectors>(at.residual, s.finish.residual_stride);
      if (Prefetches) prefetch_tile<Rows, Vectors>(at.c, s.c_stride);
      Registers<Rows, Vectors> sums;
      sums.fill(0);
      multiply_tile<W, Prefetches>(s, at, std::min(2 * index, Rows - 1), sums);
      if constexpr (IsRagged) {
        store_ragged_tile<W>(s, at, sums, filled);
      } else {
        store_tile<W>(s, at, sums, lanes);
      }
      at.column += panel;
      at.b += s.panel_stride;
      at.ahead += s.panel_stride * sizeof(float);
      at.c += panel;
      if (at.residual != nullptr) at.residual += panel;
    }
  }
}

using Kernel = void (*)(const Strips&, int, int, int, int);

/// Indexed by (rows - 1) * tile_vectors + vectors - 1.
template <Words W>
constexpr auto kernels = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array<Kernel, sizeof...(Index)>{
      &multiply_panels<W, true, Index / tile_vectors + 1, Index % tile_vectors + 1>...};
}(std::make_integer_sequence<int, tile_rows * tile_vectors>());

/// For full strips, indexed by vectors - 1.
template <Words W>
constexpr auto ragged_kernels = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array<Kernel, sizeof...(Index)>{
      &multiply_panels<W, true, tile_rows, Index + 1, true>...};
}(std::make_integer_sequence<int, tile_vectors>());

/// In a lower strip, a last panel that ends inside a vector goes through a buffer.
template <Words W>
HWY_NOINLINE void multiply_ragged(const Strips& s, int count, int rows, int columns) {
  HWY_ALIGN std::array<float, std::size_t{tile_rows} * panel> buffer;
  std::array<const float*, std::size_t{Gemm::max_block_taps} * tile_rows> a;
  const int rest = columns % panel;
  const std::int64_t start = columns - rest;
  const Strips whole{.a = a.data(),
                     .segments = s.segments,
                     .segment_depth = s.segment_depth,
                     .b = s.b + columns / panel * s.panel_stride,
                     .c = buffer.data(),
                     .c_stride = panel};
  for (std::int64_t strip = 0; strip < count; ++strip) {
    for (int first = 0; first < s.segments * tile_rows; first += tile_rows) {
      for (int row = first; row < first + rows; ++row)
        a[row] = s.a[row] + s.a_offset + strip * s.a_strip_stride;
    }
    kernels<W>[(rows - 1) * tile_vectors + rest / lanes](whole, 1, 0, 1, lanes);
    for (int row = 0; row < rows; ++row) {
      const std::int64_t line = strip * rows + row;
      for (int column = 0; column < rest; column += lanes) {
        Registers<1, 1> sum{load(&buffer[row * panel + column])};
        const float* residual = s.finish.residual;
        const Place at{
            .column = start + column,
            .b = whole.b + column,
            .c = s.c + line * s.c_stride + start + column,
            .residual = residual == nullptr
                            ? nullptr
                            : residual + line * s.finish.residual_stride + start + column};
        store_tile<W>(s, at, sum, rest - column);
      }
    }
  }
}

template <Words W>
HWY_INLINE void multiply_as(const Strips& s, int count, int rows, int columns) {
  if constexpr (is_compiled<W>) {
    const int whole = columns / panel;
    const int rest = columns % panel;
    // Fused kernels multiply short rows within the cache, where each instruction saved counts.
    constexpr bool is_usual = W == Words::floats || W == Words::int8_quads;
    constexpr Words usual = is_usual ? W : Words::floats;
    if (whole > 0 && is_usual && s.prefetch_step == 0 && rows >= tile_rows - 1) {
      (rows == tile_rows
           ? multiply_panels<usual, false, tile_rows, tile_vectors>
           : multiply_panels<usual, false, tile_rows - 1, tile_vectors>)(s, count, 0, whole, lanes);
    } else if (whole > 0) {
      kernels<W>[rows * tile_vectors - 1](s, count, 0, whole, lanes);
    }
    if (rest % lanes != 0 && is_usual && rows == tile_rows)
      return ragged_kernels<usual>[rest / lanes](s, count, whole, whole + 1, rest % lanes);
    if (rest % lanes != 0) return multiply_ragged<W>(s, count, rows, columns);
    if (rest > 0)
      kernels<W>[(rows - 1) * tile_vectors + rest / lanes - 1](s, count, whole, whole + 1, lanes);
  }
}

void move_down(Strips& strips, int count, int rows) {
  const std::int64_t done = std::int64_t{count} * rows;
  strips.c += done * strips.c_stride;
  if (strips.finish.residual != nullptr)
    strips.finish.residual += done * strips.finish.residual_stride;
  strips.prefetch_distance +=
      count * strips.prefetch_step * strips.segment_depth * strips.segments / 2;
}

void multiply_checked(const Strips& strips, int count, int rows, int columns) {
  if (strips.hazards && strips.hazards->empty())
    return multiply_as<Words::checked_quads>(strips, count, rows, columns);
  Strips one = strips;
  for (int strip = 0; strip < count; ++strip, one.a_offset += one.a_strip_stride) {
    one.accumulates = strips.accumulates;
    one.accumulates |= make_up_for_saturation(one, rows, columns);
    multiply_as<Words::checked_quads>(one, 1, rows, columns);
    move_down(one, 1, rows);
  }
}

}  // namespace

void multiply_strips(Strips& strips, int count, int rows, int columns) {
  switch (strips.words) {
    case Words::floats: multiply_as<Words::floats>(strips, count, rows, columns); break;
    case Words::bfloat16_pairs:
      multiply_as<Words::bfloat16_pairs>(strips, count, rows, columns);
      break;
    case Words::int16_pairs: multiply_as<Words::int16_pairs>(strips, count, rows, columns); break;
    case Words::int8_quads: multiply_as<Words::int8_quads>(strips, count, rows, columns); break;
    case Words::checked_quads: multiply_checked(strips, count, rows, columns); break;
  }
  move_down(strips, count, rows);
}

void multiply_rows(Strips& strips, const float* a, std::int64_t a_stride, int rows, int columns) {
  // A low tile has too few sums to hide the latency of an FMA, so heights differ by one at most.
  const int count = ceil_div(rows, tile_rows);
  const int height = rows > tile_rows * (tile_rows - 1) ? tile_rows : ceil_div(rows, count);
  const int lower = count * height - rows;
  std::array<const float*, tile_rows> pointers;
  strips.a = pointers.data();
  for (const auto& [number, each] :
       {std::pair(count - lower, height), std::pair(lower, height - 1)}) {
    if (number == 0) continue;
    for (int row = 0; row < each; ++row) pointers[row] = a + row * a_stride;
    strips.a_strip_stride = each * a_stride;
    multiply_strips(strips, number, each, columns);
    a += number * strips.a_strip_stride;
  }
  strips.a = nullptr;
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
