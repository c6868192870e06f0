// Choosing the order of an einsum's contractions, by estimates of their work.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ops/einsum/labels.hpp"

namespace syclone::ops::contraction {

/// What the order depends on of an operand. It has each letter once.
struct Outline {
  Labels labels;
  std::optional<double> entries;  ///< Absent if it is dense.
};

/// The positions of two dense operands, of two sparse ones, or of a sparse one and then of dense
/// ones. Those last have the same letters beyond the sparse one's.
using Step = std::vector<std::size_t>;

struct Goal {
  /// The letters that the result, or an operand outside `step`, has.
  [[nodiscard]] Labels needed(const std::vector<Outline>& operands, const Step& step) const;

  /// Whether a sparse operand stays so when dense ones leave only `kept` of its letters.
  [[nodiscard]] bool stays_sparse(const Outline& operand, const Labels& kept) const;

  [[nodiscard]] double elements(const Labels& labels) const;

  Labels result;
  Labels pinned;  ///< The result's letters that come from sparse vectors.
  std::map<char, double> sizes;
};

/// The first step of the cheapest order that it finds, for two or more operands.
Step choose_step(const std::vector<Outline>& operands, const Goal& goal);

}  // namespace syclone::ops::contraction
