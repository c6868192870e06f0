// Depthwise convolution of common windows, alone and between the products that surround it.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/products/gemm.hpp"

namespace syclone::cpu {

/// Works line by line, with several pixels and their shared inputs in registers.
struct Depthwise : Chunked<StencilProblem> {
  static constexpr int max_window = 7;

  static bool supports(const Window& window, std::int64_t channels);

  /// Whether it also computes a convolution whose groups have this many inputs and outputs.
  static bool supports_groups(const Window& window, std::int64_t channels, std::int64_t width);

  Depthwise(const StencilProblem& problem, int threads, std::int32_t group_width = 1)
      : Chunked{
            problem,
            {problem.pixels / problem.window.x.output.value(),
             std::int64_t{problem.window.x.output.value()} * problem.channels.value(), threads}},
        group_width(group_width) {}
  void run(std::int64_t task) const;

  std::int32_t group_width;  ///< The weights are [line][input of a group][tap][channel].
};

/// A `Depthwise` between quantised images. A thread keeps the lines that a window spans as floats.
/// Its epilogue gives steps of the result's scale, clamped to what the result can hold.
struct QuantizedDepthwise {
  [[nodiscard]] std::int64_t tasks() const { return lines.tasks(); }
  void run(std::int64_t task) const;

  Depthwise lines;
  float input_zero_point;
  std::int32_t output_zero_point;
};

/// A convolution, a depthwise one and a pointwise one, of which the first or the last may be
/// missing. A task takes one line through all three. A thread keeps only the few lines that a
/// window spans, so the wide images in the middle never leave its L2 cache.
struct Separable {
  static bool fits(const Window& window, std::int64_t channels);

  /// The default is this kernel if that holds, and else one launch for each convolution.
  static bool pays(const Window& window, std::int64_t images, int threads);

  [[nodiscard]] std::int64_t tasks() const {
    return middle.pixels / middle.window.x.output.value();
  }
  void run(std::int64_t task) const;

  std::optional<Gemm> before;
  StencilProblem middle;
  std::optional<Gemm> after;
};

}  // namespace syclone::cpu
