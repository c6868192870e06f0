// The letters of an equation. The axes of an ellipsis get digits, counted from its end.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/shape.hpp"

namespace syclone::ops::contraction {

using Labels = std::string;

inline bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// These three keep the order of `a`, and give each letter once.
Labels common(const Labels& a, const Labels& b);
Labels without(const Labels& a, const Labels& b);
inline Labels united(const Labels& a, const Labels& b) { return without(a + b, ""); }

/// Where each of `some` lies in `all`.
Axes axes_of(const Labels& some, const Labels& all);

struct Equation {
  /// Throws `Error` unless it fits operands of these ranks.
  Equation(std::string text, const std::vector<std::int64_t>& ranks);

  std::vector<Labels> operands;
  Labels result;
};

}  // namespace syclone::ops::contraction
