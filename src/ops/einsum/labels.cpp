#include "ops/einsum/labels.hpp"

#include <cctype>

#include "core/error.hpp"

namespace syclone::ops::contraction {
namespace {

Labels filter(const Labels& a, const Labels& b, bool is_in_b) {
  Labels kept;
  for (const char label : a) {
    if (has(b, label) == is_in_b && !has(kept, label)) kept += label;
  }
  return kept;
}

Labels expand_ellipsis(std::string text, std::int64_t count) {
  if (const std::size_t at = text.find("..."); at != std::string::npos && count >= 0)
    text.replace(at, 3, std::string("76543210").substr(max_rank - count));
  return text;
}

}  // namespace

Labels common(const Labels& a, const Labels& b) { return filter(a, b, true); }
Labels without(const Labels& a, const Labels& b) { return filter(a, b, false); }

Axes axes_of(const Labels& some, const Labels& all) {
  Axes axes;
  for (const char label : some) axes.push_back(static_cast<std::int64_t>(all.find(label)));
  return axes;
}

Equation::Equation(std::string text, const std::vector<std::int64_t>& ranks) {
  std::erase(text, ' ');
  const auto check = [&](bool holds) {
    require(holds, "the equation '", text, "' does not fit the inputs");
  };
  check(std::ranges::none_of(text, [](unsigned char letter) { return std::isdigit(letter) != 0; }));
  const std::size_t arrow = text.find("->");

  Labels all;
  std::int64_t widest = 0;
  std::string rest = text.substr(0, arrow) + ",";
  for (const std::int64_t rank : ranks) {
    check(!rest.empty());
    const std::string own = rest.substr(0, rest.find(','));
    rest.erase(0, own.size() + 1);
    const std::int64_t hidden = rank - std::ssize(own) + 3;
    check(hidden <= max_rank || !has(own, '.'));
    all += operands.emplace_back(expand_ellipsis(own, hidden));
    check(std::ssize(operands.back()) == rank);
    if (operands.back() != own) widest = std::max(widest, hidden);
  }
  check(rest.empty() &&
        std::ranges::all_of(all, [](unsigned char label) { return std::isalnum(label) != 0; }));

  result = expand_ellipsis(arrow == std::string::npos ? "..." : text.substr(arrow + 2), widest);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) result += label;
  }
  check(common(result, all) == result);
}

}  // namespace syclone::ops::contraction
