#pragma once

#include "ops/kernels/attention.hpp"
#include "ops/kernels/function.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::portable {

/// An index is a run of a row of the result.
struct JoinSplits {
  static constexpr int run = 8;

  AttentionProblem problem;
  AttentionSplits splits;
  Divisor runs{problem.value_depth / run};
  Divisor queries{problem.queries};
  std::uint32_t count =
      static_cast<std::uint32_t>(problem.batches) * problem.queries * runs.value();

  void operator()(std::uint32_t index) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const AttentionProblem& p = problem;
    const int column = runs.peel(index) * run;
    float top = -infinity;
    for (int split = 0; split < splits.count; ++split)
      top = greater(top, splits.part(index, split)[p.value_depth]);
    float total = 0;
    Floats<run> sums{};
    for (int split = 0; split < splits.count; ++split) {
      const float* const part = splits.part(index, split);
      const float decay =
          apply_fusible(Fn::exp, part[p.value_depth] - (top == -infinity ? 0 : top), 0.0F);
      total += part[p.value_depth + 1] * decay;
      const Floats<run> terms = load_run<run>(part + column);
      SYCLONE_UNROLL
      for (int lane = 0; lane < run; ++lane) sums[lane] += terms[lane] * decay;
    }
    SYCLONE_UNROLL
    for (int lane = 0; lane < run; ++lane)
      sums[lane] = p.scoring.gives_zeros(total) ? 0 : sums[lane] / total;
    const int query = queries.peel(index);
    store_run(p.output, p.output_at(index) + query * p.output_row_stride + column, sums);
  }
};

using splits_kernels = KernelList<JoinSplits>;

}  // namespace syclone::portable
