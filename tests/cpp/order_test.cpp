#include "runtime/plan/order.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace syclone::runtime {
namespace {

using Location = Plan::Buffer::Location;

void add_step(Plan& plan, std::vector<Plan::Use> uses) {
  plan.steps.push_back({.uses = std::move(uses), .signals = false});
}

TEST(Order, LetsBranchesRunAtOnce) {
  Plan plan;
  for (std::size_t index = 0; index < 4; ++index)
    plan.buffers.push_back({Location::arena, index, 1});
  add_step(plan, {{0, true}});
  add_step(plan, {{0, false}, {1, true}});
  add_step(plan, {{0, false}, {2, true}});
  add_step(plan, {{0, false}, {1, false}, {2, false}, {3, true}});
  EXPECT_EQ(find_order(plan), (Precedence{{}, {0}, {0}, {2, 1}}));
}

TEST(Order, KeepsEveryWriteApartFromOtherUsesOfItsBytes) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const std::size_t bytes = 10 + random() % 400;
    Plan plan;
    for (int index = 0; index < 100; ++index)
      plan.buffers.push_back({Location::arena, random() % bytes, 1 + random() % 4});
    const auto any_buffer = [&] { return static_cast<BufferId>(random() % plan.buffers.size()); };
    for (int step = 0; step < 200; ++step)
      add_step(plan, {{any_buffer(), false}, {any_buffer(), true}});

    const Precedence order = find_order(plan);
    std::vector<std::set<std::size_t>> earlier(order.size());
    std::vector<std::vector<std::pair<std::size_t, bool>>> users(bytes + 4);
    for (std::size_t step = 0; step < order.size(); ++step) {
      earlier[step] = {step};
      for (const std::size_t before : order[step])
        earlier[step].insert(earlier[before].begin(), earlier[before].end());
      for (const auto& [id, writes] : plan.steps[step].uses) {
        const Plan::Buffer& buffer = plan.buffers[id];
        for (std::size_t byte = buffer.position; byte < buffer.position + buffer.bytes; ++byte) {
          for (const auto& [other, wrote] : users[byte])
            ASSERT_TRUE(!(writes || wrote) || earlier[step].contains(other));
          users[byte].emplace_back(step, writes);
        }
      }
    }
  }
}

}  // namespace
}  // namespace syclone::runtime
