// Products of few rows with packed weights of any width, or with an expert of their choice.
#include <array>

#include "backends/gpu/generation.hpp"
#include "backends/gpu/kernels/team.hpp"

namespace syclone::gpu {
namespace {

/// One row of the weights times `Rows` rows of x, of which the last stands in for those past it.
template <int Rows>
Floats<Rows> project(const ProjectionProblem& p, const Team& team, int first_row,
                     std::int64_t weight_row) {
  constexpr int width = QuantizedWeights::run;
  Floats<Rows> sums{};
  const auto add = [&](const auto& load_weights) {
#pragma unroll 2
    for (std::uint32_t column = team.rank() * width; column < static_cast<std::uint32_t>(p.k);
         column += team.size() * width) {
      const Floats<width> weights = load_weights(column);
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        const Floats<width> x =
            load_run<width>(p.x, sycl::min(first_row + row, p.m - 1) * p.k + column);
#pragma unroll
        for (int lane = 0; lane < width; ++lane)
          sums[row] = sycl::fma(x[lane], weights[lane], sums[row]);
      }
    }
  };
  if (p.floats) {
    add([&](std::uint32_t column) { return load_run<width>(p.floats, weight_row * p.k + column); });
  } else {
    add([&](std::uint32_t column) { return p.quantized.load(weight_row, column); });
  }
  const float bias = p.bias != nullptr ? p.bias[weight_row] : 0;
#pragma unroll
  for (int row = 0; row < Rows; ++row) sums[row] = team.fold(Fn::add, sums[row]) + bias;
  return sums;
}

}  // namespace

template <int Rows>
void run(const ProjectRows<Rows>& kernel, const WorkItem& item) {
  const ProjectionProblem& p = kernel.problem;
  const Team team(item, 0);
  team.for_each_row(kernel.size(), [&](std::uint32_t index, std::int64_t /*start*/) {
    const int first_row = kernel.row_tiles.peel(index) * Rows;
    const auto column = static_cast<int>(index);
    const std::int64_t weight_row =
        p.weight_row(column) + (p.choices != nullptr ? p.choices[first_row] * p.n : 0);
    Floats<Rows> results;
#pragma nounroll
    for (int factor = 0; factor < (p.is_gated() ? 2 : 1); ++factor) {
      const Floats<Rows> sums =
          project<Rows>(p, team, first_row, weight_row + factor * ProjectionProblem::gate_group);
#pragma unroll
      for (int row = 0; row < Rows; ++row)
        results[row] = factor == 0 ? Activation{p.gate}(sums[row]) : results[row] * sums[row];
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      if (team.rank() != 0 || first_row + row >= p.m) continue;
      const int position = (first_row + row) * p.n + column;
      store_run(
          p.output, position,
          Floats<1>{{results[row] + (p.residual ? load_run<1>(p.residual, position)[0] : 0)}});
    }
  });
}

namespace {
[[maybe_unused]] const bool has_project_rows =
    register_kernels(KernelList<ProjectRows<1>, ProjectRows<4>>{});
}

}  // namespace syclone::gpu
