// Projections: which rows meet which weights, the products with rows of floats, and the epilogue.
//
// A code is masked where it lies in its word, and so comes out some power of two too large. The
// factor that it meets makes up for that, which saves a shift for each vector.
#include "backends/cpu/products/projection.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/linalg/projection.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/projection.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/products/projection-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int strip = Projection::strip;
constexpr int decoded_depth = 512;
/// With more rows, decoding each weight once into the cache is faster.
constexpr int max_direct_rows = 3;

struct ProjectionWorkspace {
  std::array<float, std::size_t{Projection::block_rows} * strip> sums;
  std::array<float, std::size_t{decoded_depth} * strip> decoded;
  /// A row of a times `place_factor`, and its sum over each block.
  struct PlacedRow {
    std::array<float, std::size_t{2} * Projection::max_depth> factors;
    std::array<float, 2 * Projection::max_depth / Projection::block_unit> totals;
  };
  std::array<PlacedRow, max_direct_rows> placed;
  std::array<int, max_direct_rows> placed_rows;
  std::array<int, Projection::block_rows> rows;
};

template <int Bits>
constexpr float place_factor(int index) {
  return 1.0F / static_cast<float>(1 << Bits * (index % (16 / Bits)));
}

/// Calls `body(index, code)` for the codes of a word, each over `place_factor(index)`.
template <int Bits, class Body>
HWY_INLINE void for_each_code(const std::int32_t* word, const Body& body) {
  constexpr int half = 16 / Bits;
  const auto low = hn::Load(int_tag, word);
  const auto high = hn::ShiftRight<16>(low);
  HWY_UNROLL(16)
  for (int index = 0; index < 2 * half; ++index)
    body(index,
         hn::ConvertTo(tag, hn::And(index < half ? low : high,
                                    hn::Set(int_tag, ((1 << Bits) - 1) << Bits * (index % half)))));
}

template <int Bits>
HWY_INLINE Vec zero_of(const WeightColumn& weights, std::int64_t block) {
  return weights.zeros == nullptr ? splat(1 << (Bits - 1)) : load(weights.zeros + block * panel);
}

template <int Bits>
void place_row(const ProjectionProblem& p, const float* a, ProjectionWorkspace::PlacedRow& placed) {
  std::array<float, Projection::block_unit> places;
  for (int index = 0; float& place : places) place = place_factor<Bits>(index++);
  for (int block = 0, k = 0; block < p.blocks; ++block) {
    Vec total = splat(0);
    for (; k < (block + 1) * p.block; k += lanes) {
      total = hn::Add(total, load(a + k));
      store(hn::Mul(load(a + k), load(&places[k % places.size()])), &placed.factors[k]);
    }
    placed.totals[block] = hn::ReduceSum(tag, total);
  }
}

template <int Bits>
Vec multiply_directly(const ProjectionProblem& p, const ProjectionWorkspace::PlacedRow& a,
                      WeightColumn weights) {
  const float* factors = a.factors.data();
  Vec result = splat(0);
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    std::array sums{hn::Mul(zero_of<Bits>(weights, block), splat(-a.totals[block])), splat(0),
                    splat(0), splat(0)};
    for (int k = 0; k < p.block; k += 32 / Bits, weights.words += panel) {
      for_each_code<Bits>(weights.words, [&](int index, Vec code) SYCLONE_INLINE_LAMBDA {
        accumulate(sums[index % 4], code, splat(*factors++));
      });
    }
    result = hn::MulAdd(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])),
                        load(weights.scales + block * panel), result);
  }
  return result;
}

/// Writes the weights from `first` on as a panel's column of floats.
template <int Bits>
void decode_column(const ProjectionProblem& p, const WeightColumn& weights, int first, int depth,
                   float* to) {
  for (int k = first; k < first + depth;) {
    const std::int64_t block = k / p.block;
    const Vec scale = load(weights.scales + block * panel);
    const Vec zero = zero_of<Bits>(weights, block);
    for (const std::int64_t end = std::min<std::int64_t>((block + 1) * p.block, first + depth);
         k < end; k += 32 / Bits) {
      for_each_code<Bits>(
          weights.words + std::int64_t{k / (32 / Bits)} * panel,
          [&](int index, Vec code) SYCLONE_INLINE_LAMBDA {
            store(hn::Mul(hn::MulSub(code, splat(place_factor<Bits>(index)), zero), scale), to);
            to += panel;
          });
    }
  }
}

template <int Bits>
void multiply_float_rows(const ProjectionProblem& p, const StripProduct& product) {
  ProjectionWorkspace& memory = *scratch<ProjectionWorkspace>();
  const auto rows = static_cast<int>(product.rows.size());
  const auto row_at = [&](int index) { return p.a + std::int64_t{product.rows[index]} * p.k(); };
  for (int index = 0; rows <= max_direct_rows && index < rows; ++index) {
    if (std::exchange(memory.placed_rows[index], product.rows[index]) != product.rows[index])
      place_row<Bits>(p, row_at(index), memory.placed[index]);
    for (int column = 0; column < product.columns; column += lanes)
      store(multiply_directly<Bits>(p, memory.placed[index], {p, product.column + column}),
            product.sums + std::int64_t{index} * strip + column);
  }
  for (int k = 0; rows > max_direct_rows && k < p.k(); k += decoded_depth) {
    const int depth = std::min(decoded_depth, p.k() - k);
    for (int column = 0; column < product.columns; column += lanes)
      decode_column<Bits>(
          p, {p, product.column + column}, k, depth,
          &memory.decoded[std::int64_t{column / panel} * panel * depth + column % panel]);
    std::array<const float*, tile_rows> a;
    Strips strips{.a = a.data(),
                  .a_offset = k,
                  .segment_depth = depth,
                  .b = memory.decoded.data(),
                  .panel_stride = std::int64_t{depth} * panel,
                  .c = product.sums,
                  .c_stride = strip,
                  .accumulates = k > 0};
    for (int first = 0; first < rows; first += tile_rows) {
      const int height = std::min(tile_rows, rows - first);
      for (int row = 0; row < height; ++row) a[row] = row_at(first + row);
      multiply_strips(strips, 1, height, round_up(product.columns, lanes));
    }
  }
}

void multiply_strip(const ProjectionProblem& p, std::span<const int> rows, std::int64_t expert,
                    int column, float* sums) {
  const StripProduct product{rows, expert * round_up(p.n, panel) + column,
                             std::min(strip, p.n - column), sums};
  if (p.a == nullptr) return multiply_int8_rows(p, product);
  if (p.bits != 0)
    return (p.bits == 2   ? multiply_float_rows<2>
            : p.bits == 4 ? multiply_float_rows<4>
                          : multiply_float_rows<8>)(p, product);
  const Matrix weights{static_cast<const float*>(p.weights) + (expert * p.n + column) * p.k(),
                       p.k()};
  for (const int row : rows)
    dot_rows<1>({p.a + std::int64_t{row} * p.k(), 0}, weights, product.columns, p.k(),
                std::exchange(sums, sums + strip), 0);
}

void finish_strip(const ProjectionProblem& p, std::span<const int> rows, std::int64_t expert,
                  int column, const float* sums) {
  static_assert(strip == 2 * ops::Projection::gate_group);
  const bool is_gated = p.gate != Activation::Kind::none;
  const int shift = is_gated ? 1 : 0;
  const float* const bias = p.bias == nullptr ? nullptr : p.bias + expert * p.n + column;
  for (const int row : rows) {
    const std::int64_t first = (std::int64_t{row} * p.n + column) >> shift;
    for_each_vector(std::min(strip, p.n - column) >> shift,
                    [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
                      const auto biased = [&](std::int64_t at) SYCLONE_INLINE_LAMBDA {
                        return bias == nullptr ? load(sums + at)
                                               : hn::Add(load(sums + at), load(bias + at, count));
                      };
                      Vec y = biased(index);
                      if (is_gated) y = hn::Mul(activate({p.gate}, y), biased(index + strip / 2));
                      if (p.residual != nullptr)
                        y = hn::Add(y, load(p.residual + first + index, count));
                      store(y, p.c + first + index, count);
                    });
    sums += strip;
  }
}

void run_projection(const Projection& kernel, std::int64_t task) {
  const ProjectionProblem& p = kernel.problem;
  ProjectionWorkspace& memory = *scratch<ProjectionWorkspace>();
  if (!resume_scratch(&kernel)) memory.placed_rows.fill(-1);
  const auto expert_of = [&](int row) { return p.choices == nullptr ? 0 : p.choices[row]; };
  const int strips = ceil_div(p.n, strip);
  std::span<int> rows;
  for (std::int64_t item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const auto column = static_cast<int>(item % strips * strip);
    if (rows.empty() || column == 0) {
      const Share share(item / strips, kernel.row_blocks, p.m, tile_rows);
      rows = std::span(memory.rows).first(share.size);
      std::iota(rows.begin(), rows.end(), share.first);
      if (p.choices != nullptr) std::ranges::stable_sort(rows, {}, expert_of);
    }
    for (auto first = rows.begin(); first != rows.end();) {
      const std::int64_t expert = expert_of(*first);
      const auto end = std::partition_point(first, rows.end(),
                                            [&](int row) { return expert_of(row) == expert; });
      multiply_strip(p, {first, end}, expert, column, memory.sums.data());
      finish_strip(p, {first, end}, expert, column, memory.sums.data());
      first = end;
    }
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_projection);

namespace {

/// A block's rows of a stay in the L2 cache. An expert gets only a few of them.
int count_row_blocks(const ProjectionProblem& p) {
  constexpr int most = Projection::block_rows - tile_rows;
  constexpr int cached_bytes = 384 << 10;
  return ceil_div(p.m, p.choices != nullptr
                           ? most
                           : std::clamp(cached_bytes / p.k(), 48, p.a != nullptr ? 240 : 132));
}

}  // namespace

Projection::Projection(const ProjectionProblem& problem, int threads)
    : Chunked{problem,
              {std::int64_t{count_row_blocks(problem)} * ceil_div(problem.n, strip),
               std::int64_t{problem.k()} * strip / 4, threads}},
      row_blocks(count_row_blocks(problem)) {}

void Projection::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_projection)(*this, task); }

}  // namespace syclone::cpu
#endif
