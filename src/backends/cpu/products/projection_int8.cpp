// Quantised weights times rows of int8. A plane of a word of weights is a byte for each of four
// values, so one shift and one mask make it ready for a dot product.
#include <algorithm>
#include <array>

#include "backends/cpu/products/projection.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/projection_int8.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/products/projection-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<decltype(int_tag)>;

constexpr int max_tile_rows = HWY_REGISTERS >= 32 ? 6 : 4;

/// Adds to each lane the products of its four unsigned codes and four signed values.
template <bool HasDot>
HWY_INLINE void add_dots(Ints& sums, Ints codes, Ints values) {
#ifdef SYCLONE_DOT_QUADS
  if constexpr (HasDot) {
    asm(SYCLONE_DOT_QUADS
        : "+" SYCLONE_VECTOR(sums.raw)
        : SYCLONE_VECTOR(codes.raw), SYCLONE_VECTOR(values.raw));
    return;
  }
#endif
  // Codes of four bits are too small to saturate.
  constexpr hn::Repartition<std::int16_t, Tag> halves;
  const auto pairs =
      hn::SatWidenMulPairwiseAdd(halves, hn::BitCast(hn::Repartition<std::uint8_t, Tag>(), codes),
                                 hn::BitCast(hn::Repartition<std::int8_t, Tag>(), values));
  sums = hn::Add(sums, hn::WidenMulPairwiseAdd(int_tag, pairs, hn::Set(halves, 1)));
}

template <int Bits, bool HasDot, int Rows, int Vectors>
HWY_INLINE void multiply_int8_tile(const ProjectionProblem& p, const int* rows,
                                   WeightColumn weights, float* to) {
  constexpr int planes = 8 / Bits;
  const int block_words = p.block / (4 * planes);
  const Ints mask = hn::Set(int_tag, static_cast<std::int32_t>(((1U << Bits) - 1) * 0x01010101U));
  std::array<const std::int32_t*, Rows> values;
  std::array<const Int8Rows::Block*, Rows> blocks;
  HWY_UNROLL(8)
  for (int row = 0; row < Rows; ++row) {
    values[row] =
        reinterpret_cast<const std::int32_t*>(p.quantized.values + std::int64_t{rows[row]} * p.k());
    blocks[row] = p.quantized.blocks + std::int64_t{rows[row]} * p.blocks;
  }

  Registers<Rows, Vectors> totals;
  totals.fill(0);
  for (std::int64_t block = 0, quad = 0, count = p.blocks; block < count; ++block) {
    std::array<std::array<Ints, Vectors>, Rows> sums;
    totals.for_each([&](Vec&, int row, int lane) SYCLONE_INLINE_LAMBDA {
      sums[row][lane / lanes] = hn::Set(int_tag, blocks[row][block].sum);
    });
    if constexpr (Vectors == tile_vectors) prefetch_stream(weights.scales + block * panel);
    for (int word = 0; word < block_words; ++word, weights.words += panel, quad += planes) {
      if constexpr (Vectors == tile_vectors) prefetch_stream(weights.words);
      HWY_UNROLL(4)
      for (int plane = 0; plane < planes; ++plane) {
        std::array<Ints, Vectors> codes;
        HWY_UNROLL(4)
        for (int vector = 0; vector < Vectors; ++vector) {
          const Ints words = hn::Load(int_tag, weights.words + vector * lanes);
          codes[vector] =
              Bits == 8
                  ? words
                  : hn::And(plane == 0 ? words : hn::ShiftRightSame(words, plane * Bits), mask);
        }
        totals.for_each([&](Vec&, int row, int lane) SYCLONE_INLINE_LAMBDA {
          add_dots<HasDot>(sums[row][lane / lanes], codes[lane / lanes],
                           hn::Set(int_tag, values[row][quad + plane]));
        });
      }
    }
    const auto add_block = [&](const auto& level) SYCLONE_INLINE_LAMBDA {
      totals.for_each([&](Vec& total, int row, int lane) SYCLONE_INLINE_LAMBDA {
        accumulate(total, level(hn::ConvertTo(tag, sums[row][lane / lanes]), row, lane),
                   hn::Mul(hn::Load(tag, weights.scales + block * panel + lane),
                           splat(blocks[row][block].scale)));
      });
    };
    if (HWY_LIKELY(weights.zeros == nullptr)) {
      add_block([](Vec sum, int, int) SYCLONE_INLINE_LAMBDA { return sum; });
      continue;
    }
    add_block([&](Vec sum, int row, int lane) SYCLONE_INLINE_LAMBDA {
      const Vec excess = hn::MulSub(hn::Load(tag, weights.zeros + block * panel + lane),
                                    splat(1.0F / (1 << (Bits - 1))), splat(1));
      return hn::MulAdd(excess, splat(static_cast<float>(blocks[row][block].sum)), sum);
    });
  }
  totals.store_to(to, Projection::strip);
}

template <int Bits, bool HasDot, int Rows>
HWY_NOINLINE void multiply_int8_strip(const ProjectionProblem& p, const StripProduct& product,
                                      int first) {
  constexpr int vectors = 2 * Rows <= max_tile_rows ? tile_vectors : 2;
  for (int column = 0; column < product.columns; column += vectors * lanes) {
    multiply_int8_tile<Bits, HasDot, Rows, vectors>(
        p, &product.rows[first], {p, product.column + column},
        product.sums + std::int64_t{first} * Projection::strip + column);
  }
}

template <int Bits, bool HasDot>
void multiply_int8_as(const ProjectionProblem& p, const StripProduct& product) {
  constexpr auto kernels = []<int... Index>(std::integer_sequence<int, Index...>) {
    return std::array{&multiply_int8_strip<Bits, HasDot, Index + 1>...};
  }(std::make_integer_sequence<int, max_tile_rows>());
  const auto rows = static_cast<int>(product.rows.size());
  for (int first = 0; first < rows; first += max_tile_rows)
    kernels[std::min(rows - first, max_tile_rows) - 1](p, product, first);
}

/// Gives the block's scale and sum. A NaN or an infinity makes its scale one too.
HWY_INLINE Int8Rows::Block quantize_block(const float* x, int size, int bits, std::int8_t* to) {
  Ints largest = hn::Zero(int_tag);
  for (int index = 0; index < size; index += lanes)
    largest = hn::Max(largest, to_bits(hn::Abs(load(x + index))));
  const Vec top = from_bits(hn::MaxOfLanes(int_tag, largest));
  const Vec factor = hn::IfThenElseZero(hn::Gt(top, splat(1e-35F)), hn::Div(splat(127), top));
  Ints sum = hn::Zero(int_tag);
  constexpr hn::Rebind<std::int8_t, Tag> bytes;
  for (int index = 0; index < size; index += lanes) {
    const Ints values = hn::NearestInt(hn::Mul(load(x + index), factor));
    sum = hn::Add(sum, values);
    hn::StoreU(hn::DemoteTo(bytes, values), bytes, to + index);
  }
  return {hn::GetLane(top) / 127,
          static_cast<std::int32_t>(
              -(static_cast<std::uint32_t>(hn::ReduceSum(int_tag, sum)) << (bits - 1)))};
}

void run_quantize_rows(const QuantizeRows& kernel, std::int64_t task) {
  const QuantizeProblem& p = kernel.problem;
  const int blocks = ceil_div(p.columns, p.block);
  const int depth = blocks * p.block;
  constexpr hn::Full128<std::int8_t> run;
  std::array<std::int8_t, Projection::block_unit> order;
  for (int planes = 8 / p.bits, k = 0; k < std::ssize(order); ++k)
    order[k / (4 * planes) * 4 * planes + k % planes * 4 + k / planes % 4] =
        static_cast<std::int8_t>(k);
  const auto sources = hn::LoadU(run, order.data());

  auto* const staged = scratch<float>();
  std::fill(staged + p.columns, staged + depth, 0.0F);
  for (std::int64_t row = kernel.chunks.begin(task); row < kernel.chunks.end(task); ++row) {
    const float* x = p.input + row * p.columns;
    if (p.norm_scale != nullptr)
      rms_norm_row(std::exchange(x, staged), p.norm_scale, p.columns, p.epsilon, staged);
    if (x != staged && depth != p.columns) std::copy_n(std::exchange(x, staged), p.columns, staged);
    std::int8_t* const values = p.output.values + row * depth;
    for (std::int64_t block = 0; block < blocks; ++block)
      p.output.blocks[row * blocks + block] =
          quantize_block(x + block * p.block, p.block, p.bits, values + block * p.block);
    for (int k = 0; k < depth; k += Projection::block_unit)
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(run, values + k), sources), run, values + k);
  }
}

}  // namespace

void multiply_int8_rows(const ProjectionProblem& p, const StripProduct& product) {
#ifdef SYCLONE_DOT_QUADS
  if (can_multiply(Words::int8_quads))
    return (p.bits == 2   ? multiply_int8_as<2, true>
            : p.bits == 4 ? multiply_int8_as<4, true>
                          : multiply_int8_as<8, true>)(p, product);
#endif
  (p.bits == 2 ? multiply_int8_as<2, false> : multiply_int8_as<4, false>)(p, product);
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_quantize_rows);

void QuantizeRows::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_quantize_rows)(*this, task);
}

/// Codes of eight bits need a dot product that takes them unsigned.
bool multiplies_int8_rows(int bits) {
  return bits < 8 || (can_multiply(Words::int8_quads) && quad_code_type() == DType::uint8);
}

}  // namespace syclone::cpu
#endif
