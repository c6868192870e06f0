#include "runtime/plan/order.hpp"

#include <algorithm>
#include <bitset>

namespace syclone::runtime {
namespace {

/// One step in so many runs alone, which bounds the search.
constexpr std::size_t stretch = 64;

bool overlap(const Plan::Buffer& a, const Plan::Buffer& b) {
  if (a.location != b.location || a.location == Plan::Buffer::Location::resident) return false;
  if (a.location == Plan::Buffer::Location::port) return a.position == b.position;
  return a.position < b.position + b.bytes && b.position < a.position + a.bytes;
}

bool conflict(const Plan& plan, const Plan::Step& first, const Plan::Step& second) {
  const auto clashes = [&](const Plan::Use& a) {
    return std::ranges::any_of(second.uses, [&](const Plan::Use& b) {
      return (a.writes || b.writes) && overlap(plan.buffers[a.buffer], plan.buffers[b.buffer]);
    });
  };
  return (first.signals && second.signals) || std::ranges::any_of(first.uses, clashes);
}

}  // namespace

Precedence find_order(const Plan& plan) {
  Precedence order(plan.steps.size());
  std::vector<std::bitset<stretch>> follows(order.size());  // Within a step's own stretch.
  for (std::size_t step = 1; step < order.size(); ++step) {
    const std::size_t start = (step - 1) / stretch * stretch;
    const bool is_alone = step == start + stretch;
    std::bitset<stretch> reached;
    for (std::size_t before = step; before-- > start;) {
      if (reached[before - start]) continue;
      const bool is_needed = is_alone || (before == start && start > 0) ||
                             conflict(plan, plan.steps[before], plan.steps[step]);
      if (!is_needed) continue;
      order[step].push_back(before);
      reached |= follows[before];
      reached.set(before - start);
    }
    if (!is_alone) follows[step] = reached;
  }
  return order;
}

}  // namespace syclone::runtime
