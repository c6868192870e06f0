#include "runtime/plan/arena.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>

#include "core/memory.hpp"

namespace syclone::runtime {
namespace {

TEST(Arena, BuffersThatLiveTogetherDoNotOverlap) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> buffers(random() % 60);
    for (Lifetime& buffer : buffers) {
      const std::size_t first = random() % 40;
      buffer = {1 + random() % (random() % 8 == 0 ? 500000 : 5000), first, first + random() % 10};
    }
    const std::size_t block_bytes = seed % 3 == 0 ? 1 << 19 : 1 << 30;
    const auto [offsets, ends] = place_buffers(buffers, seed % 4, block_bytes);
    for (std::size_t start = 0; const std::size_t end : ends)
      ASSERT_LE(end - std::exchange(start, end), block_bytes);
    for (std::size_t a = 0; a < buffers.size(); ++a) {
      ASSERT_EQ(offsets[a] % allocation_alignment, 0U);
      ASSERT_LT(offsets[a], ends.back());
      ASSERT_LE(offsets[a] + buffers[a].bytes, *std::ranges::upper_bound(ends, offsets[a]));
      for (std::size_t b = 0; b < a; ++b) {
        ASSERT_TRUE(buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first ||
                    offsets[a] + buffers[a].bytes <= offsets[b] ||
                    offsets[b] + buffers[b].bytes <= offsets[a])
            << "seed " << seed;
      }
    }
  }
}

TEST(Arena, SmallBuffersRestWhereThereIsRoom) {
  const std::vector<Lifetime> buffers{{1 << 20, 0, 0}, {256, 1, 1}, {256, 2, 2}, {256, 5, 5}};
  const auto [offsets, ends] = place_buffers(buffers, 3);
  EXPECT_EQ(ends, std::vector<std::size_t>{1 << 20});
  EXPECT_NE(offsets[1], offsets[2]);
  EXPECT_EQ(offsets[1], offsets[3]);
}

}  // namespace
}  // namespace syclone::runtime
