#include "ops/einsum/order.hpp"

#include <limits>

#include "ops/sparse/factors.hpp"

namespace syclone::ops::contraction {
namespace {

// In units of a dense multiply-add.
constexpr double element_cost = 8;    // Of writing one, and of reading it again.
constexpr double gather_cost = 8;     // Of an element of a row that an entry names.
constexpr double pattern_cost = 256;  // Of an entry or a term whose indices must be worked out.

struct Candidate {
  Step step;
  Outline result;
  double cost;
};

Candidate weigh(const std::vector<Outline>& operands, const Goal& goal, const Step& step) {
  const Outline& a = operands[step[0]];
  const Outline& b = operands[step[1]];
  const Labels needed = goal.needed(operands, step);
  const Labels labels = common(a.labels + b.labels, needed);
  const double elements = goal.elements(labels);
  if (!a.entries)
    return {
        step, {labels, {}}, goal.elements(united(a.labels, b.labels)) + element_cost * elements};
  if (b.entries) {
    const double groups =
        std::min(goal.elements(common(a.labels, b.labels)), std::max(*a.entries, *b.entries));
    const double terms = *a.entries * *b.entries / std::max(groups, 1.0);
    return {step,
            {labels, std::min(terms, elements)},
            pattern_cost * (*a.entries + *b.entries + terms)};
  }
  const Labels free = without(b.labels, a.labels);
  const Labels kept = common(a.labels, needed);
  const double width = goal.elements(common(free, needed));
  const double work =
      gather_cost * *a.entries * goal.elements(free) * static_cast<double>(step.size() - 1);
  // Where some of the free letters are summed, the others first become sparse ones.
  const bool is_sampled = !without(free, needed).empty();
  if (is_sampled) {
    return {step,
            {united(a.labels, common(free, needed)), *a.entries * width},
            work + (width > 1 ? pattern_cost * *a.entries * width : 0)};
  }
  if (!goal.stays_sparse(a, kept)) return {step, {labels, {}}, work + element_cost * elements};
  const double entries = std::min(*a.entries, goal.elements(kept)) * width;
  const bool is_new_pattern = width > 1 || kept.size() < a.labels.size();
  return {step, {labels, entries}, work + (is_new_pattern ? pattern_cost * entries : 0)};
}

/// The sparse operand `first`, and all dense ones from `second` on that have its free letters.
Step group_factors(const std::vector<Outline>& operands, std::size_t first, std::size_t second) {
  const auto free_of = [&](std::size_t index) {
    return without(operands[index].labels, operands[first].labels);
  };
  Step step{first};
  for (std::size_t index = second; index < operands.size() && step.size() <= max_factors; ++index) {
    if (!operands[index].entries && std::ranges::is_permutation(free_of(index), free_of(second)))
      step.push_back(index);
  }
  return step;
}

std::vector<Candidate> list_candidates(const std::vector<Outline>& operands, const Goal& goal) {
  std::vector<Candidate> candidates;
  for (std::size_t first = 0; first < operands.size(); ++first) {
    for (std::size_t second = 0; second < operands.size(); ++second) {
      const bool is_mixed = operands[first].entries && !operands[second].entries;
      const bool is_alike =
          operands[first].entries.has_value() == operands[second].entries.has_value();
      if (is_mixed || (is_alike && first < second))
        candidates.push_back(weigh(operands, goal, {first, second}));
      if (const Step group = is_mixed ? group_factors(operands, first, second) : Step();
          group.size() > 2)
        candidates.push_back(weigh(operands, goal, group));
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  return candidates;
}

/// A search with branch and bound. Gives the least cost below `limit`, and the step that starts it.
std::pair<double, Step> search(const std::vector<Outline>& operands, const Goal& goal, double limit,
                               int& budget) {
  if (operands.size() == 1) return {0, {}};
  std::pair best{limit, Step()};
  for (const Candidate& candidate : list_candidates(operands, goal)) {
    if (candidate.cost >= best.first || --budget < 0) break;
    std::vector rest{candidate.result};
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (std::ranges::count(candidate.step, index) == 0) rest.push_back(operands[index]);
    }
    const auto [later, next] = search(rest, goal, best.first - candidate.cost, budget);
    if (rest.size() == 1 || !next.empty()) best = {candidate.cost + later, candidate.step};
  }
  return best;
}

}  // namespace

Labels Goal::needed(const std::vector<Outline>& operands, const Step& step) const {
  Labels labels = result;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (std::ranges::count(step, index) == 0) labels += operands[index].labels;
  }
  return labels;
}

bool Goal::stays_sparse(const Outline& operand, const Labels& kept) const {
  constexpr double max_zeros_per_entry = 8;
  if (kept.size() != 1) return !kept.empty();
  return has(pinned, kept[0]) ||
         (!has(result, kept[0]) &&
          elements(kept) > max_zeros_per_entry * operand.entries.value_or(0));
}

double Goal::elements(const Labels& labels) const {
  double count = 1;
  for (const char label : labels) count *= sizes.at(label);
  return count;
}

Step choose_step(const std::vector<Outline>& operands, const Goal& goal) {
  constexpr std::size_t max_searched = 12;
  constexpr std::size_t max_weighed = 64;
  if (operands.size() > max_weighed) {
    const bool is_turned = operands[1].entries && !operands[0].entries;
    return is_turned ? Step{1, 0} : Step{0, 1};
  }
  int budget = operands.size() > max_searched ? 0 : 2000;
  const Step found = search(operands, goal, std::numeric_limits<double>::infinity(), budget).second;
  return found.empty() ? list_candidates(operands, goal).front().step : found;
}

}  // namespace syclone::ops::contraction
