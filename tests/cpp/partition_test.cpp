#include <gtest/gtest.h>

#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/nn/attention.hpp"

namespace syclone::cpu {
namespace {

/// The share of the threads' time that equal tasks fill.
double occupancy(std::int64_t tasks, int threads) {
  return static_cast<double>(tasks) / static_cast<double>(round_up<std::int64_t>(tasks, threads));
}

ProductProblem convolution(int size, int channels, int taps) {
  ProductProblem problem{.m = size * size, .n = channels, .depth = channels, .windowed = true};
  problem.window.x = problem.window.y = {size, Divisor(size), Divisor(taps)};
  return problem;
}

TEST(Partition, OneImageKeepsManyThreadsBusy) {
  for (const int threads : {2, 3, 6, 16, 32}) {
    for (int size = 7, channels = 512; size <= 112; size *= 2, channels /= 2) {
      SCOPED_TRACE(testing::Message() << threads << " threads, size " << size);
      const ProductProblem pointwise = convolution(size, 2 * channels, 1);
      EXPECT_GE(
          occupancy(Gemm(pointwise, blockings_for(pointwise).front(), threads).tasks(), threads),
          0.8);
      EXPECT_GE(
          occupancy(Winograd(convolution(size, channels, 3), {2, 3}, threads).tasks(), threads),
          0.8);
    }
  }
}

TEST(Partition, OneSequenceKeepsManyThreadsBusy) {
  for (const int threads : {2, 3, 6, 16, 32}) {
    const AttentionProblem attention{.batches = 12, .queries = 128, .keys = 128};
    EXPECT_GE(occupancy(Attention(attention, threads).tasks(), threads), 0.8) << threads;
    const ProductProblem decoding{.m = 1, .n = 2048, .depth = 768};
    EXPECT_GE(occupancy(Gemv(decoding, true, threads).tasks(), threads), 0.8) << threads;
  }
}

}  // namespace
}  // namespace syclone::cpu
