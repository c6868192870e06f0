// A code is masked where it lies in its word, and so comes out 16^place times too large. The
// factor that it meets makes up for that, which saves a shift for each vector.
#include "backends/cpu/products/nibbles.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/nibbles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int per_word = NibbleProblem::codes_per_word;
constexpr int strip = NibbleProduct::strip;
constexpr int block_depth = 2 * NibbleProblem::max_block;

/// With more rows, decoding each weight once into the cache is faster.
constexpr int max_direct_rows = 3;

constexpr float place_factor(int index) { return 1.0F / static_cast<float>(1 << 4 * (index % 4)); }

/// Walks down one vector of columns, a block of k at a time.
struct Column {
  Column(const NibbleProblem& p, std::int64_t column, std::int64_t block) : problem(p) {
    const std::int64_t start = column / panel * panel;
    place = start * (p.k / p.block) + block * panel + column % panel;
    quantized = p.quantized + (start * p.k + block * p.block * panel) / per_word + column % panel;
  }

  [[nodiscard]] Vec scale() const { return load(problem.scales + place); }
  [[nodiscard]] Vec zero() const {
    return problem.zeros == nullptr ? splat(8) : load(problem.zeros + place);
  }

  /// Calls `body(index, code)` for the block's quantised values, each over `place_factor(index)`,
  /// and moves on.
  template <class Body>
  HWY_INLINE void take_block(const Body& body) {
    for (int k = 0; k < problem.block; k += per_word, quantized += panel) {
      const auto low = hn::Load(int_tag, reinterpret_cast<const std::int32_t*>(quantized));
      const auto high = hn::ShiftRight<16>(low);
      HWY_UNROLL(8)
      for (int index = 0; index < per_word; ++index)
        body(index, hn::ConvertTo(tag, hn::And(index < 4 ? low : high,
                                               hn::Set(int_tag, 15 << 4 * (index % 4)))));
    }
    place += panel;
  }

  const NibbleProblem& problem;
  const std::uint32_t* quantized;
  std::int64_t place;
};

/// `factors` is a row of a times `place_factor`, and `totals` has its sum over each block.
void multiply_directly(const NibbleProblem& p, const float* factors, const float* totals,
                       int first_block, int blocks, int column, float* c) {
  const int count = p.n - column;
  Vec result = first_block == 0 ? splat(0) : load(c, count);
  Column weights(p, column, first_block);
  for (int block = 0; block < blocks; ++block) {
    const Vec scale = weights.scale();
    std::array sums{hn::Mul(weights.zero(), splat(-totals[block])), splat(0), splat(0), splat(0)};
    weights.take_block([&](int index, Vec code) SYCLONE_INLINE_LAMBDA {
      accumulate(sums[index % 4], code, splat(*factors++));
    });
    result =
        hn::MulAdd(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])), scale, result);
  }
  store(result, c, count);
}

void run_directly(const NibbleProblem& p, int first_column, int end_column) {
  constexpr int most = 1 << 14;
  auto* const factors = scratch<float>();
  float* const totals = factors + most;
  for (int first = 0; first < p.k / p.block; first += most / p.block) {
    const int blocks = std::min(most / p.block, p.k / p.block - first);
    for (std::int64_t row = 0; row < p.m; ++row) {
      const float* a = p.a + row * p.k + std::int64_t{first} * p.block;
      const Vec places = hn::Dup128VecFromValues(tag, place_factor(0), place_factor(1),
                                                 place_factor(2), place_factor(3));
      for (int block = 0, k = 0; block < blocks; ++block) {
        Vec total = splat(0);
        for (; k < (block + 1) * p.block; k += lanes) {
          total = hn::Add(total, load(a + k));
          store(hn::Mul(load(a + k), places), factors + k);
        }
        totals[block] = hn::ReduceSum(tag, total);
      }
      for (int column = first_column; column < end_column; column += lanes)
        multiply_directly(p, factors, totals, first, blocks, column, p.c + row * p.n + column);
    }
  }
}

void run_through_cache(const NibbleProblem& p, const Share& rows, int first_column, int columns) {
  auto* const b = scratch<float>();
  for (int k = 0; k < p.k; k += block_depth) {
    const int depth = std::min(block_depth, p.k - k);
    for (int column = 0; column < columns; column += lanes) {
      float* to = b + std::int64_t{column / panel} * panel * depth + column % panel;
      Column weights(p, first_column + column, k / p.block);
      for (int done = 0; done < depth; done += p.block) {
        const Vec scale = weights.scale();
        const Vec zero = weights.zero();
        weights.take_block([&](int index, Vec code) SYCLONE_INLINE_LAMBDA {
          store(hn::Mul(hn::MulSub(code, splat(place_factor(index)), zero), scale), to);
          to += panel;
        });
      }
    }
    Strips strips{.segment_depth = depth,
                  .b = b,
                  .panel_stride = std::int64_t{depth} * panel,
                  .c = p.c + std::int64_t{rows.first} * p.n + first_column,
                  .c_stride = p.n,
                  .accumulates = k > 0};
    multiply_rows(strips, p.a + std::int64_t{rows.first} * p.k + k, p.k, rows.size, columns);
  }
}

void run_nibbles(const NibbleProduct& kernel, std::int64_t task) {
  const NibbleProblem& p = kernel.problem;
  const std::int64_t first = kernel.chunks.begin(task);
  const std::int64_t end = kernel.chunks.end(task);
  if (p.m <= max_direct_rows)
    return run_directly(p, static_cast<int>(first * strip),
                        static_cast<int>(std::min<std::int64_t>(end * strip, p.n)));
  const int strips = ceil_div(p.n, strip);
  for (std::int64_t item = first; item < end; ++item) {
    const auto column = static_cast<int>(item % strips * strip);
    run_through_cache(
        p, Share(item / strips, ceil_div(p.m, NibbleProduct::block_rows), p.m, tile_rows), column,
        std::min(strip, p.n - column));
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_nibbles);

void NibbleProduct::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_nibbles)(*this, task); }

}  // namespace syclone::cpu
#endif
