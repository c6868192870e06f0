// Matrix products on the CPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/kernels.hpp"
#include "ops/kernels/outer.hpp"
#include "ops/kernels/product.hpp"

namespace syclone::cpu {

/// What the 32-bit words of both factors hold. One step of k multiplies a word by a word, so all
/// kinds share a main loop, and a problem's depth and strides count words.
enum class Words : std::uint8_t {
  floats,
  bfloat16_pairs,
  int16_pairs,  ///< Codes less their zero points.
  int8_quads,   ///< Codes as they are. The right factor's zero point must be 0.

  /// The same on AVX2 without dot products, whose instruction saturates where two large values meet
  /// two large weights. Such places are found and put right, so it is exact, and fast if they are
  /// rare.
  checked_quads,
};

constexpr bool holds_codes(Words words) { return words >= Words::int16_pairs; }
constexpr bool holds_quads(Words words) { return words >= Words::int8_quads; }
constexpr int elements_per_word(Words words) {
  return words == Words::floats ? 1 : holds_quads(words) ? 4 : 2;
}

/// Whether this processor has the instructions. Floats and int16 pairs need none.
bool can_multiply(Words words);

/// The type of the left factor's quantised values in int8 quads.
DType quad_code_type();

/// The number of columns in a panel, which is the width of the register tile.
int panel_width();
inline constexpr int tile_rows = 6;

/// Lays a right factor out as [batch][panel][word of k][column], with zeros past the last column
/// and past each tap's last channel. Codes become int8, and int16 pairs stay that narrow until they
/// are used. A panel of quads ends in one more row: each column's sum.
struct PackProblem {
  Words words = Words::floats;
  bool has_adjacent_taps = false;  ///< A column is one run of [channel][tap], as ONNX stores it.
  Source input;
  const float* scales = nullptr;  ///< If set, floats are multiplied by these, [batch][column].
  std::byte* output = nullptr;
  Indexer batch_at;
  Indexer tap_at;
  std::int32_t channel_stride = 0;
  std::int32_t column_stride = 0;
  std::int32_t batches = 0;
  std::int32_t n = 0;
  std::int32_t taps = 0;
  std::int32_t channels = 0;

  [[nodiscard]] std::int32_t panel_rows() const {
    return taps * ceil_div(channels, elements_per_word(words)) + (holds_quads(words) ? 1 : 0);
  }
};

struct Pack : Chunked<PackProblem> {
  Pack(const PackProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.batches} * ceil_div(problem.n, panel_width()),
                 std::int64_t{problem.panel_rows()} * panel_width(), threads}} {}
  void run(std::int64_t task) const;
};

/// Turns the dense rows of a left factor into words, with zeros up to a whole last one.
struct RecodeProblem {
  Words words = Words::floats;
  Source input;
  Source zero_point;  ///< One code, for int16 pairs.
  std::byte* output = nullptr;
  std::int32_t rows = 0;
  std::int32_t columns = 0;
};

struct Recode : Chunked<RecodeProblem> {
  Recode(const RecodeProblem& problem, int threads)
      : Chunked{problem, {problem.rows, ceil_div(problem.columns, 4), threads}} {}
  void run(std::int64_t task) const;
};

/// What a product of quantised values needs beside them. Vectors are indexed like the bias.
struct QuantizedProduct {
  Source a_zero_point;
  const std::int32_t* b_zero_points = nullptr;
  std::int32_t b_shift = 0;       ///< What packing took from each code to make it an int8.
  const float* scales = nullptr;  ///< Turn sums into floats for the epilogue. Without, c is int32.
  std::int32_t c_zero_point =
      0;               ///< If c holds quantised values, this is added to the rounded results.
  QuantizedSum sum{};  ///< If c and the residual hold quantised values.
};

/// How much of c one task computes, and how much of k it takes at once, at most.
struct Blocking {
  std::int32_t rows;
  std::int32_t columns;
  std::int32_t depth;

  bool operator==(const Blocking&) const = default;
};

std::string to_string(const Blocking& blocking);

/// The default for this problem, and then what a tuner may try.
std::vector<Blocking> blockings_for(const ProductProblem& problem);

/// Multiplies rows of `a`, read where they lie, by the packed panels of `b`.
struct Gemm {
  static constexpr int max_block_depth = 1024;
  static constexpr int max_block_taps = 32;

  Gemm(const ProductProblem& problem, const Blocking& blocking, int threads,
       std::int32_t b_depth_stride = 0);
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.batches} * row_blocks * column_blocks;
  }
  void run(std::int64_t task) const;

  ProductProblem problem;
  Words words = Words::floats;
  QuantizedProduct quantized;

  /// Unless zero, b is not packed: it is floats, which lie this far apart along k. A task then
  /// packs each block as it comes to it.
  std::int32_t b_depth_stride;
  const float* b_scales = nullptr;  ///< For the columns of such a b. Indexed like the bias.
  std::int32_t row_blocks = 1;
  std::int32_t column_blocks = 1;
  std::int32_t block_depth = 1;
};

/// A task has a block of c and one split of the rows. It chooses `problem.split_rows`.
struct Outer {
  static constexpr int block_rows = 390;
  static constexpr int block_columns = 384;
  static constexpr int block_depth = 256;

  Outer(const OuterProblem& problem, int threads);
  [[nodiscard]] std::int64_t tasks() const {
    return std::int64_t{problem.splits()} * problem.batches * row_blocks * column_blocks;
  }
  void run(std::int64_t task) const;

  OuterProblem problem;
  std::int32_t row_blocks;
  std::int32_t column_blocks;
};

/// A few rows of floats times a right factor, as fast as memory delivers that. It is packed,
/// perhaps in halves, or is read where it lies with k contiguous.
struct Gemv {
  static constexpr int max_rows = 3;

  Gemv(const ProductProblem& problem, bool is_packed, int threads);
  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{problem.batches} * column_blocks; }
  void run(std::int64_t task) const;

  ProductProblem problem;
  bool is_packed;
  std::int32_t unit;  ///< Blocks begin at multiples of this many columns.
  std::int32_t column_blocks;
};

}  // namespace syclone::cpu
