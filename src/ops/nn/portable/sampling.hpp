#pragma once

#include "ops/kernels/index.hpp"
#include "ops/kernels/sampling.hpp"

namespace syclone::portable {

/// An index is a chunk of a row.
struct SummarizeLogits {
  SamplingProblem problem;
  Divisor chunks{problem.chunks};
  std::uint32_t count = problem.rows * problem.chunks;

  void operator()(std::uint32_t index) const {
    constexpr int chunk = SamplingProblem::chunk;
    const SamplingProblem& p = problem;
    if (!p.is_due()) return;
    std::uint32_t row = index;
    const int place = chunks.peel(row);
    const Floats<chunk> scores = p.scores(static_cast<int>(row), place);
    // Four of each, so that the loop needs no more than vectors of four.
    Floats<4> tops{{scores[0], scores[1], scores[2], scores[3]}};
    Floats<4> lows = tops;
    int flaws = 0;
    SYCLONE_UNROLL
    for (int first = 0; first < chunk; first += 4) {
      SYCLONE_UNROLL
      for (int lane = 0; lane < 4; ++lane) {
        const float score = scores[first + lane];
        tops[lane] = std::max(tops[lane], score);
        lows[lane] = std::min(lows[lane], score);
        flaws |= score != score ? 1 : 0;
      }
    }
    SamplingProblem::Summary summary{
        std::max(std::max(tops[0], tops[1]), std::max(tops[2], tops[3])),
        std::min(std::min(lows[0], lows[1]), std::min(lows[2], lows[3])), 0};
    if (flaws != 0) summary.top = std::numeric_limits<float>::quiet_NaN();
    if (p.settings->temperature != 0) {
      SYCLONE_UNROLL
      for (int lane = 0; lane < chunk; ++lane) summary.mass += p.weight(scores[lane], summary.top);
    }
    p.summaries[index] = summary;
  }
};

/// An index is a row.
struct ChooseToken {
  struct Alone {
    static int rank() { return 0; }
    static int size() { return 1; }
    static float fold(Fn /*fn*/, float value) { return value; }
  };

  SamplingProblem problem;
  std::uint32_t count = problem.rows;

  void operator()(std::uint32_t row) const {
    const Alone team;
    TokenChoice(problem, static_cast<int>(row), team).run();
  }
};

using sampling_kernels = KernelList<SummarizeLogits, ChooseToken>;

}  // namespace syclone::portable
