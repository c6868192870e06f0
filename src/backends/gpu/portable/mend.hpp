#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/run.hpp"
#include "ops/linalg/portable/product.hpp"

namespace syclone::portable {

/// Looks through the dense result of a grouped convolution, and computes each NaN again. An
/// index is a run of it.
struct MendGroups {
  static constexpr std::uint32_t width = 16;

  Product<float> plain;
  std::uint32_t count = ceil_div(plain.count, width);

  void operator()(std::uint32_t index) const {
    const ProductProblem& p = plain.problem;
    const Source result{p.c.data, p.c.type};
    const std::uint32_t first = (count - 1 - index) * width;
    if (first + width <= plain.count) {
      const Floats<width> values = load_run<width>(result, first);
      bool has_nan = false;
      SYCLONE_UNROLL
      for (const float value : values) has_nan |= std::isnan(value);
      if (!has_nan) return;
    }
    for (std::uint32_t at = first; at < first + width && at < plain.count; ++at) {
      const std::uint32_t column = at % p.c_row_stride;
      if (std::isnan(result.load<float>(at)))
        plain((column / p.n * p.m + at / p.c_row_stride) * p.n + column % p.n);
    }
  }
};

using mend_kernels = KernelList<MendGroups>;

}  // namespace syclone::portable
