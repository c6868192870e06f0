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

  Depthwise(const StencilProblem& problem, int threads)
      : Chunked{
            problem,
            {problem.pixels / problem.window.x.output.value(),
             std::int64_t{problem.window.x.output.value()} * problem.channels.value(), threads}} {}
  void run(std::int64_t task) const;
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
