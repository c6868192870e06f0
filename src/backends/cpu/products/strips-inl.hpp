// The main loop that all products share. Included once per instruction set.
#if defined(SYCLONE_CPU_STRIPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_STRIPS_INL
#undef SYCLONE_CPU_STRIPS_INL
#else
#define SYCLONE_CPU_STRIPS_INL
#endif

#include <optional>
#include <span>

#include "backends/cpu/math-inl.hpp"
#include "backends/cpu/products/gemm.hpp"

// Highway ties dot products to targets of their own, for which every kernel would be compiled
// again. `can_multiply` guards these instead.
#undef SYCLONE_DOT_QUADS
#undef SYCLONE_DOT_BFLOAT16
#undef SYCLONE_VECTOR
#if HWY_TARGET == HWY_AVX3
#define SYCLONE_DOT_QUADS "vpdpbusd %2, %1, %0"
#define SYCLONE_DOT_BFLOAT16 "vdpbf16ps %2, %1, %0"
#define SYCLONE_VECTOR "v"
#elif HWY_TARGET == HWY_AVX2
#define SYCLONE_DOT_QUADS "%{vex%} vpdpbusd %2, %1, %0"
#define SYCLONE_VECTOR "x"
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON_WITHOUT_AES
#define SYCLONE_DOT_QUADS ".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
#define SYCLONE_DOT_BFLOAT16 ".arch armv8.2-a+bf16\n bfdot %0.4s, %1.8h, %2.8h"
#define SYCLONE_VECTOR "w"
#endif

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

inline constexpr int tile_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int panel = tile_vectors * lanes;

/// An aligned vector of a packed factor, which may be in halves.
template <class T>
HWY_INLINE Vec load_widened(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::Load(tag, from);
  } else {
    const Vec x = hn::PromoteTo(tag, hn::Load(hn::Rebind<T, Tag>(), from));
    if (!std::is_same_v<T, hwy::float16_t> || !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2) return x;
    // Highway's stand-in for float16 instructions makes 2^16 of infinity, and more of NaN.
    const Vec end = splat(0x1p16F);
    return hn::IfThenElse(hn::Gt(hn::Abs(x), end), hn::NaN(tag),
                          hn::IfThenElse(hn::Eq(hn::Abs(x), end), x * splat(infinity), x));
  }
}

/// What the last block of k does to its sums while they are in registers. Pointers are those of
/// the first row and column, or null.
struct Finish {
  const std::int32_t* column_sums = nullptr;  ///< In the panels of b; see `PackProblem`.
  std::int32_t a_zero_point = 0;
  const float* scales = nullptr;
  float scale = 1;
  const float* bias = nullptr;
  const float* residual = nullptr;
  std::int64_t residual_stride = 0;
  bool clamps = false;
  float lowest = 0;
  float highest = 0;
};

/// A vector of b with which checked quads may saturate.
struct Hazard {
  std::int32_t segment;
  std::int32_t step;
  std::int32_t column;
};

/// One block of k, for strips of register tiles that lie below each other. Words of any kind are
/// typed as floats.
struct Strips {
  Words words = Words::floats;
  const float* const* a = nullptr;  ///< The first strip's [segment][row]. A tap is a segment.
  std::int64_t a_strip_stride = 0;
  std::int64_t a_offset = 0;  ///< Added to all of `a`.
  int segments = 1;
  int segment_depth = 0;
  const float* b = nullptr;
  std::int64_t panel_stride = 0;
  float* c = nullptr;
  std::int64_t c_stride = 0;
  bool accumulates = false;  ///< An earlier block has left its sums in c.
  Finish finish{};

  /// For checked quads: all hazards in b, unless there are so many that a is searched instead.
  std::optional<std::span<const Hazard>> hazards{};

  /// The strips share the work of bringing the next block of b in from memory.
  std::int64_t prefetch_distance = 0;  ///< In bytes, from each panel.
  std::int64_t prefetch_step = 0;      ///< Bytes for two steps of k. Zero if all is in the cache.

  void prefetch(const void* next, int rows) {
    constexpr int cache_line = 64;
    prefetch_distance = reinterpret_cast<std::intptr_t>(next) - reinterpret_cast<std::intptr_t>(b);
    prefetch_step =
        std::min(ceil_div<int>(2 * panel * sizeof(float), ceil_div(rows, tile_rows)), cache_line);
  }
};

/// Computes `count` strips of `rows` rows each, and moves `strips` on to the rows below, apart
/// from its `a`.
void multiply_strips(Strips& strips, int count, int rows, int columns);

/// Finds `Strips::hazards`, and keeps them in `room`.
void find_hazards(Strips& strips, int columns, std::span<Hazard> room);

/// Adds to one strip of c what saturation will take from it. If there is nothing, it returns false
/// and leaves c as it is.
bool make_up_for_saturation(const Strips& strips, int rows, int columns);

/// The same for any number of evenly spaced rows of a.
void multiply_rows(Strips& strips, const float* a, std::int64_t a_stride, int rows, int columns);

/// Fills one panel of `depth` rows from `columns` columns of a float matrix, and zeros.
void pack_panel(const float* from, std::int64_t depth_stride, std::int64_t column_stride, int depth,
                int columns, float* to);

/// Fills a row of each of the panels that lie `panel_stride` apart, up to a whole last one.
HWY_INLINE void pack_row(const float* from, int columns, float* to, std::int64_t panel_stride) {
  int column = 0;
  for (; column + panel <= columns; column += panel, to += panel_stride) {
    HWY_UNROLL(4)
    for (int lane = 0; lane < panel; lane += lanes) store(load(from + column + lane), to + lane);
  }
  for (int lane = 0; column < columns && lane < panel; lane += lanes) {
    const int count = columns - column - lane;
    store(count > 0 ? load(from + column + lane, count) : splat(0), to + lane);
  }
}

/// Fills as many panels as `columns` needs, and reads the matrix in the order that it lies in.
void pack_block(const float* from, std::int64_t depth_stride, std::int64_t column_stride, int depth,
                int columns, float* to);

void transpose_block(const float* from, std::int64_t from_stride, int rows, int columns, float* to,
                     std::int64_t to_stride);

/// Stores `steps(index, count)`, which lie in the range of the quantised values, rounded.
template <class Steps>
HWY_INLINE void store_rounded(const Steps& steps, int size, std::int32_t zero_point,
                              std::uint8_t* to) {
  const auto whole = [&](int index, int count) SYCLONE_INLINE_LAMBDA {
    // This leaves the rounded sum in the low bits.
    return hn::Add(to_bits(hn::Add(steps(index, count), splat(0x1.8p23F))),
                   hn::Set(int_tag, zero_point - 0x4B400000));
  };
  int index = 0;
  for (; index + 4 * lanes <= size; index += 4 * lanes)
    store_low_bytes([&](int offset) SYCLONE_INLINE_LAMBDA { return whole(index + offset, lanes); },
                    to + index);
  const hn::Rebind<std::uint8_t, Tag> few;
  for (; index < size; index += lanes)
    hn::StoreN(
        hn::TruncateTo(few, hn::BitCast(hn::RebindToUnsigned<Tag>(), whole(index, size - index))),
        few, to + index, size - index);
}

/// A part of a product's result.
struct Block {
  int batch;
  int first_row;
  int rows;
  int first_column;
  int columns;
};

/// Computes a block into `c`, which is its first element, or null if the product stores quantised
/// values. `a` is the batch's first row for a windowed product, and else the block's. `next` is the
/// part of b that will be needed afterwards, or null if all of b stays in the cache.
void multiply_block(const Gemm& gemm, const Block& block, const float* a, float* c,
                    const void* next);

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
