// Einsum and the determinant.
#include <algorithm>
#include <cctype>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/elimination.hpp"

namespace syclone::ops {
namespace {

/// A value with a letter for each axis. The axes of an ellipsis get digits, counted from its end.
struct Term {
  [[nodiscard]] bool has(char label) const { return labels.find(label) != std::string::npos; }
  [[nodiscard]] std::int64_t axis(char label) const {
    return static_cast<std::int64_t>(labels.find(label));
  }

  [[nodiscard]] Value arranged(const std::string& order) const {
    Axes permutation;
    for (const char label : order) permutation.push_back(axis(label));
    return transpose(value, permutation);
  }

  void sum_over(std::int64_t position) {
    value = sum(value, {position});
    labels.erase(position, 1);
  }

  /// Takes diagonals, and sums over the labels that are not in `needed`.
  void simplify(const std::string& needed) {
    for (auto position = std::ssize(labels); position-- > 0;) {
      const std::int64_t first = axis(labels[position]);
      if (first != position) {
        value = select(equal(positions_along(value, first), positions_along(value, position)),
                       value, like(value, 0));
      }
      if (first != position || needed.find(labels[position]) == std::string::npos)
        sum_over(position);
    }
  }

  Value value;
  std::string labels;
};

std::string expand_ellipsis(std::string text, std::int64_t count) {
  if (const std::size_t at = text.find("..."); at != std::string::npos && count >= 0) {
    text.replace(at, 3, std::string("76543210").substr(max_rank - count));
  }
  return text;
}

/// Multiplies two simplified terms, and sums over the common labels that are not in `needed`.
Term contract(const Term& a, const Term& b, const std::string& needed) {
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : needed.find(label) != std::string::npos ? batch : depth) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](char label) { return !a.has(label); });

  const std::int64_t lead = std::ssize(batch);
  const auto as_matrices = [&](Value x, std::int64_t inner) {
    return merge(merge(x, lead + inner, x.rank()), lead, lead + inner);
  };
  const Value left = a.arranged(batch + rows + depth);
  const Value right = b.arranged(batch + depth + columns);
  const Value product =
      matmul(as_matrices(left, std::ssize(rows)), as_matrices(right, std::ssize(depth)));
  return {reshape_to(product,
                     {shape_of(product, 0, lead), shape_of(left, lead, lead + std::ssize(rows)),
                      shape_of(right, lead + std::ssize(depth), right.rank())}),
          batch + rows + columns};
}

Value define_einsum(const Call& call) {
  auto equation = call.get<std::string>("equation");
  std::erase(equation, ' ');
  const auto check = [&](bool holds) {
    require(holds, "the equation '", equation, "' does not fit the inputs");
  };
  check(std::ranges::none_of(equation,
                             [](unsigned char letter) { return std::isdigit(letter) != 0; }));
  const std::size_t arrow = equation.find("->");

  std::vector<Term> terms;
  std::string all;
  std::int64_t widest = 0;
  std::string rest = equation.substr(0, arrow) + ",";
  for (const Value input : call.inputs) {
    check(!rest.empty());
    const std::string text = rest.substr(0, rest.find(','));
    rest.erase(0, text.size() + 1);
    const std::int64_t hidden = input.rank() - std::ssize(text) + 3;
    check(hidden <= max_rank || text.find('.') == std::string::npos);
    all += terms.emplace_back(Term{input, expand_ellipsis(text, hidden)}).labels;
    check(std::ssize(terms.back().labels) == input.rank());
    if (terms.back().labels != text) widest = std::max(widest, hidden);
  }
  check(rest.empty() &&
        std::ranges::all_of(all, [](unsigned char label) { return std::isalnum(label) != 0; }));

  std::string output =
      expand_ellipsis(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), widest);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) output += label;
  }
  const auto labels_from = [&](std::size_t first) {
    std::string labels = output;
    for (std::size_t index = first; index < terms.size(); ++index) labels += terms[index].labels;
    return labels;
  };
  Term total = terms.front();
  total.simplify(labels_from(1));
  for (std::size_t index = 1; index < terms.size(); ++index) {
    terms[index].simplify(total.labels + labels_from(index + 1));
    total = contract(total, terms[index], labels_from(index + 1));
  }
  return total.arranged(output);
}

struct Determinant final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& shape = operands[0].shape;
    require(shape.size() >= 2 && !differ(shape.back(), shape.end()[-2]),
            "expected square matrices, but got the shape ", shape);
    return {operands[0].dtype, {shape.begin(), shape.end() - 2}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View x = lowering.input(0);
    const View scratch = emit.allocate(wide_type(lowering.type().dtype), x.shape());
    copy(emit, x, scratch);
    View result = lowering.allocate_result();
    visit_wide(scratch.dtype, [&]<class T>(T) {
      emit.launch([=](Binder& bind) {
        return portable::Determinant<T>{bind.write(scratch).as<T>(), bind.write(result),
                                        x.shape().back(),
                                        static_cast<std::uint32_t>(result.layout.size())};
      });
    });
    return result;
  }

  /// A cofactor is the determinant with one row replaced by a unit vector. Unlike an inverse, that
  /// holds for singular matrices.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = unsqueeze(merge(p.operand(0), 0, p.operand(0).rank() - 2), {1, 2});
    const Value places = iota(extent(x, -1));
    const auto match = [&](std::int64_t a, std::int64_t b) {
      return equal(along(places, a, x.rank()), along(places, b, x.rank()));
    };
    const Value cofactors =
        ir::make<Determinant>({select(match(1, 3), cast(match(2, 4), x.dtype()), x)});
    return {reshape_like(cofactors, p.operand(0)) * unsqueeze(p.seed(), {-2, -1})};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Det", result.inputs(), result.type());
  }
};

[[maybe_unused]] const bool has_linear_algebra_operators = ir::register_operators({
    {"Det", [](const Call& call) { return ir::make<Determinant>(call.inputs); }},
    {"Einsum", define_einsum},
});

}  // namespace
}  // namespace syclone::ops
