// Attention and its gradient on Hopper, with scores that are made block by block and never stored.
#include "backends/nvidia/sm90/block_sweep.hpp"
#include "backends/nvidia/tokens/halves.hpp"

namespace syclone::gpu {
namespace {

using namespace sweep;

float sum_row(float part) {
  part += nvidia::shuffle_xor(part, 1);
  return part + nvidia::shuffle_xor(part, 2);
}

/// The softmax of a lane's two rows. Sums are scaled down whenever a row meets a greater score.
struct Softmax {
  /// Turns scores into powers, and brings `sums` to their scale.
  template <std::size_t Count>
  void weigh(Scores& scores, std::array<nvidia::Fragment, Count>& sums) {
    std::array<float, 2> highest = tops;
    for_each([&](int index, int half, int) {
      highest[half] = sycl::fmax(highest[half], at(scores, index));
    });
    std::array<float, 2> decays;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = sycl::fmax(highest[half], nvidia::shuffle_xor(highest[half], 1));
      top = sycl::fmax(top, nvidia::shuffle_xor(top, 2));
      bases[half] = top == -infinity ? 0 : top;
      decays[half] = nvidia::power_of_two((tops[half] - bases[half]) * unit);
      tops[half] = top;
      totals[half] *= decays[half];
    }
    for_each<Count * 8>([&](int index, int half, int) { at(sums, index) *= decays[half]; });
    for_each([&](int index, int half, int) {
      float& x = at(scores, index);
      totals[half] += x = nvidia::power_of_two((x - bases[half]) * unit);
    });
  }

  /// Multiplies `sums` by `scale` over the totals, and gives the reciprocals of those.
  template <std::size_t Count>
  std::array<float, 2> finish(std::array<nvidia::Fragment, Count>& sums, const Scoring& scoring,
                              float scale) {
    std::array<float, 2> factors;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_row(totals[half]);
      factors[half] = scoring.gives_zeros(total) ? 0 : 1 / total;
    }
    for_each<Count * 8>([&](int index, int half, int) {
      at(sums, index) = factors[half] == 0 ? 0 : at(sums, index) * (factors[half] * scale);
    });
    return factors;
  }

  float unit;
  std::array<float, 2> tops{-infinity, -infinity};
  std::array<float, 2> bases{};  ///< The tops, but zero while all scores are minus infinity.
  std::array<float, 2> totals{};
};

}  // namespace

template <class T, int Panels>
void run(const BlockAttention<T, Panels, Sweep::forward>& kernel, const WorkItem& item) {
  Blocks<T, Panels, Sweep::forward> blocks(kernel, item);
  Softmax softmax{blocks.unit()};
  hopper::Band<Panels * block> sums{};
  blocks.sweep(
      [&](Scores& scores, Scores&, int stage) {
        softmax.weigh(scores, sums);
        blocks.add(sums, blocks.narrow(scores), stage, 1);
      },
      sums);
  softmax.finish(sums, kernel.problem.scoring, 1);
  blocks.store(sums, 0, kernel.result);
}

template <class T, int Panels>
void run(const BlockAttention<T, Panels, Sweep::by_query>& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem;
  Blocks<T, Panels, Sweep::by_query> blocks(kernel, item);
  hopper::Band<Panels * block> sums{};
  // A query's result times its seed is the mean of its weights' gradients.
  std::array<float, 2> means{};
  blocks.combine_with_own(sums, 1, [](float, float seed) { return seed; });
  blocks.combine_with_own(sums, 2, [](float seed, float result) { return seed * result; });
  for_each<Panels * block>(
      [&](int index, int half, int) { means[half] += std::exchange(at(sums, index), 0); });
  means = {sum_row(means[0]), sum_row(means[1])};

  Softmax softmax{blocks.unit()};
  blocks.sweep(
      [&](Scores& scores, Scores& slopes, int stage) {
        softmax.weigh(scores, sums);
        blocks.await_slopes(scores, slopes);
        for_each([&](int index, int half, int) {
          at(scores, index) *= at(slopes, index) - means[half];
        });
        blocks.add(sums, blocks.narrow(scores), stage, 0);
      },
      sums);

  const std::array<float, 2> factors = softmax.finish(sums, p.scoring, p.scoring.scale);
  auto& summary = blocks.own_summary();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (lane_column() != 0) continue;
    const int query = blocks.row(half);
    summary.top[query % block] = softmax.bases[half];
    summary.exponent[query % block] =
        query < p.queries ? sycl::native::log2(factors[half]) : -infinity;
    summary.mean[query % block] = means[half];
  }
  blocks.store(sums, 0, kernel.of_q);
}

template <class T, int Panels>
void run(const BlockAttention<T, Panels, Sweep::by_key>& kernel, const WorkItem& item) {
  Blocks<T, Panels, Sweep::by_key> blocks(kernel, item);
  const float unit = blocks.unit();
  hopper::Band<Panels * block> of_k{};
  hopper::Band<Panels * block> of_v{};
  blocks.sweep(
      [&](Scores& scores, Scores& slopes, int stage) {
        const auto& summary = blocks.summary(stage);
        const auto read = [first = lane_column()](const std::array<float, block>& vector,
                                                  int column) {
          return load_run<2>(&vector[first + column / 2 * 2])[column % 2];
        };
        for_each([&](int index, int, int column) {
          float& x = at(scores, index);
          x = nvidia::power_of_two(
              sycl::fma(x - read(summary.top, column), unit, read(summary.exponent, column)));
        });
        blocks.await_slopes(scores, slopes);
        for_each([&](int index, int, int column) {
          at(slopes, index) = (at(slopes, index) - read(summary.mean, column)) * at(scores, index);
        });
        const Factor weights = blocks.narrow(scores);
        const Factor of_scores = blocks.narrow(slopes);
        blocks.add(of_v, weights, stage, 1);
        blocks.add(of_k, of_scores, stage, 0);
      },
      of_k, of_v);
  for_each<Panels * block>(
      [&](int index, int, int) { at(of_k, index) *= kernel.problem.scoring.scale; });
  blocks.store(of_k, 0, kernel.of_k);
  blocks.store(of_v, 1, kernel.of_v);
}

namespace {
template <class T, int Panels>
bool register_sweeps() {
  return register_kernels(KernelList<BlockAttention<T, Panels, Sweep::forward>,
                                     BlockAttention<T, Panels, Sweep::by_query>,
                                     BlockAttention<T, Panels, Sweep::by_key>>{});
}

[[maybe_unused]] const bool has_block_attention_kernels =
    register_sweeps<Float16, 1>() && register_sweeps<Float16, 2>() &&
    register_sweeps<BFloat16, 1>() && register_sweeps<BFloat16, 2>();
}  // namespace

}  // namespace syclone::gpu
