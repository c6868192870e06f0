#include "ops/einsum/einsum.hpp"

#include "ops/einsum/order.hpp"
#include "ops/einsum/terms.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace contraction {
namespace {

bool is_sparse(const Term& term) { return term.pattern.has_value(); }

std::vector<Outline> outlines_of(const std::vector<Term>& terms) {
  std::vector<Outline> outlines;
  for (const Term& term : terms)
    outlines.push_back(
        {term.labels, term.pattern ? std::optional<double>(term.pattern->size()) : std::nullopt});
  return outlines;
}

/// Checks the sizes, and drops the axes of dense terms that are broadcast. Sparse steps would read
/// past those.
void match_sizes(std::vector<Term>& terms) {
  std::map<char, ir::Dim> sizes;
  for (const Term& term : terms) {
    for (const char label : term.labels) {
      const ir::Dim own = term.size_of(label);
      if (const auto known = sizes.try_emplace(label, own).first;
          known->second == 1 || (own.is_constant() && own != 1))
        known->second = own;
    }
  }
  for (Term& term : terms) {
    const ir::Dims shape = term.pattern ? ir::to_dims(term.pattern->shape()) : term.value.shape();
    for (auto axis = std::ssize(shape); axis-- > 0;) {
      const ir::Dim& size = sizes.at(term.labels[axis]);
      if (!term.pattern && shape[axis] == 1 && size != 1) {
        term.value = squeeze(term.value, {axis});
        term.labels.erase(axis, 1);
      } else {
        require(!differ(shape[axis], size), "the axis '", term.labels.substr(axis, 1),
                "' has the sizes ", shape[axis], " and ", size);
      }
    }
    require(term.value.dtype() == terms.front().value.dtype(), "the operands are ",
            terms.front().value.dtype(), " and ", term.value.dtype());
  }
}

Goal find_goal(const std::vector<Term>& terms, const Labels& result) {
  constexpr double usual_size = 64;  // For one that only a run tells.
  Goal goal{.result = result};
  for (const Term& term : terms) {
    if (term.pattern && united(term.labels, "").size() == 1)
      goal.pinned += common(term.labels, result);
    for (const char label : term.labels) {
      const ir::Dim size = term.size_of(label);
      goal.sizes[label] = std::max(
          goal.sizes[label], size.is_constant() ? static_cast<double>(size.value()) : usual_size);
    }
  }
  return goal;
}

/// It depends on the equation alone, and not on the order of the steps.
bool has_sparse_result(const std::vector<Term>& terms, const Goal& goal) {
  std::vector<Labels> groups;
  for (const Term& term : terms) {
    if (!term.pattern) continue;
    Labels joined = term.labels;
    for (Labels& group : groups) {
      if (!common(group, term.labels).empty()) joined += std::exchange(group, "");
    }
    if (common(joined, goal.result).size() >= 2) return true;
    groups.push_back(joined);
  }
  return !goal.pinned.empty();
}

Term take_step(const std::vector<Term>& terms, const Step& step, const Goal& goal) {
  const std::vector<Outline> outlines = outlines_of(terms);
  const Labels needed = goal.needed(outlines, step);
  const Term& first = terms[step[0]];
  if (!first.pattern) return contract_dense(first, terms[step[1]], needed);
  if (terms[step[1]].pattern) return contract_sparse(first, terms[step[1]], needed);
  std::vector<Term> factors;
  for (const std::size_t index : std::span(step).subspan(1)) factors.push_back(terms[index]);
  return contract_mixed(first, factors, needed,
                        goal.stays_sparse(outlines[step[0]], common(first.labels, needed)));
}

Term contract_all(std::vector<Term> terms, const Goal& goal) {
  for (std::size_t index = 0; index < terms.size(); ++index) {
    Term& term = terms[index];
    term = term.pattern ? take_diagonals(term)
                        : simplify_dense(term, goal.needed(outlines_of(terms), {index}));
  }
  while (terms.size() > 1) {
    const Step step = choose_step(outlines_of(terms), goal);
    std::vector rest{take_step(terms, step, goal)};
    for (std::size_t index = 0; index < terms.size(); ++index) {
      if (std::ranges::count(step, index) == 0) rest.push_back(terms[index]);
    }
    terms = std::move(rest);
  }
  return terms.front();
}

/// A sum to one axis is a product with ones, which needs no sorting along the first.
Value sum_to_dense(const Term& term, const Labels& result) {
  const Labels summed = without(term.labels, result);
  if (term.pattern.value().is_compressed() && summed.size() == 1) {
    const Sparse matrix{term.pattern.value(), term.value};
    const Sparse a = summed[0] == term.labels[0] ? transpose(matrix) : matrix;
    return flatten(
        multiply(a, filled(a.values.graph(), 1, a.values.dtype(), {a.pattern.columns(), 1})));
  }
  const Term sums = reduce_to(term, result);
  return sums.pattern ? to_dense({*sums.pattern, sums.value}) : sums.value;
}

}  // namespace
}  // namespace contraction

Value einsum(const std::string& equation, const Values& operands) {
  using namespace contraction;
  constexpr std::size_t max_operands = 1024;
  require(operands.size() <= max_operands, "it has ", operands.size(),
          " operands, which is past the limit of ", max_operands);
  std::vector<Term> terms;
  std::vector<std::int64_t> ranks;
  for (const Value operand : operands) {
    const auto tensor = as_sparse(operand);
    terms.push_back(tensor ? Term{tensor->values, "", tensor->pattern} : Term{operand, ""});
    ranks.push_back(tensor ? sparse::order_of(tensor->pattern) : operand.rank());
  }
  const Equation parsed(equation, ranks);
  for (auto labels = parsed.operands.begin(); Term& term : terms) term.labels = *labels++;
  if (std::ranges::any_of(terms, is_sparse)) match_sizes(terms);

  const Goal goal = find_goal(terms, parsed.result);
  const Term total = contract_all(terms, goal);
  if (!total.pattern) return arranged(total, goal.result);
  if (!has_sparse_result(terms, goal)) return sum_to_dense(total, goal.result);
  const Term result = reduce_to(total, goal.result);
  const bool is_compressed =
      goal.result.size() == 2 && std::ranges::all_of(terms, [](const Term& term) {
        return !term.pattern || term.pattern->is_compressed();
      });
  const Pattern& pattern = result.pattern.value();
  return as_value({is_compressed ? pattern.compressed() : pattern.listed(), result.value});
}

namespace {
[[maybe_unused]] const bool has_einsum = ir::register_operators({
    {"Einsum",
     [](const Call& call) { return einsum(call.get<std::string>("equation"), call.inputs); }},
});
}  // namespace

}  // namespace syclone::ops
