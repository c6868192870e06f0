// Fast Fourier transforms with one line in each lane of a vector, so that no pass shuffles.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels.hpp"

namespace syclone::cpu {

/// Transforms the lines of each batch, in float32 or float64. Sizes count complex numbers.
struct FourierProblem {
  /// So many points of a vector of lines fit the scratch memory twice.
  static constexpr std::int32_t max_length = 1 << 14;
  static constexpr int max_passes = 14;

  /// Whether a batch is [line, point] or [point, line].
  enum class Order : std::uint8_t { rows, columns };

  Source input{};
  Sink output{};
  Source roots{};    ///< Of unity: one turn in `length` steps.
  Source factors{};  ///< If any, laid out as a batch of the output, which must be in columns.

  /// If any, a line is real numbers, in pairs. These are the first `length` + 1 roots for all of
  /// them, and so many bins come out.
  Source real_roots{};

  Order input_order = Order::rows;
  Order output_order = Order::rows;
  bool inverse = false;
  std::int32_t batches = 1;
  std::int32_t lines = 0;
  std::int32_t length = 0;
  std::array<std::uint8_t, max_passes> radices{};  ///< Followed by zeros.
};

/// An item is a few lines.
struct Fourier : Chunked<FourierProblem> {
  static constexpr int lines_together = 16;

  Fourier(const FourierProblem& p, int threads)
      : Chunked{p,
                {std::int64_t{p.batches} * ceil_div(p.lines, lines_together),
                 std::int64_t{4} * lines_together * p.length, threads}} {}
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
