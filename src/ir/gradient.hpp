// Reverse-mode differentiation. Gradients are nodes of the same graph, and so have gradients too.
#pragma once

#include <vector>

#include "ir/batching.hpp"
#include "ir/graph.hpp"
#include "ir/padding.hpp"

namespace syclone::ir {

/// What an op's gradient rule is given.
struct Pullback {
  [[nodiscard]] Value seed() const { return seeds.front(); }
  [[nodiscard]] Value operand(std::size_t index) const { return result.input(index); }

  Value result;
  Values seeds;              ///< The gradient of each result. Null where there is none.
  std::vector<bool> wanted;  ///< For each operand: whether it depends on what is differentiated.
};

/// Carries `seeds`, the gradients of `outputs`, back to `sources`. A null seed counts as zero, and
/// a source that none reaches gets null. Throws `Error`, with the node's name, where a rule fails.
Values pull_back(const Values& outputs, const Values& seeds, const Values& sources);

/// The first node on the way from `source` to `output` whose type has no gradients. Null if there
/// is none.
Value find_break(Value output, Value source);

/// Its first operand, which must have the sizes that its second holds, in the order of `axes`.
struct Conform final : Op {
  explicit Conform(Axes axes) : axes(std::move(axes)) {}

  [[nodiscard]] Type infer(const Operands& operands) const override;
  [[nodiscard]] Role role(std::size_t operand) const override {
    return operand == 0 ? Role::data : Role::integers;
  }
  [[nodiscard]] bool only_moves() const override { return true; }
  [[nodiscard]] bool takes_complex() const override { return true; }
  [[nodiscard]] OpPtr permuted(const Axes& permutation) const override;
  [[nodiscard]] Values gradients(const Pullback& p) const override { return {p.seed()}; }
  [[nodiscard]] Value batched(const Batching& batch) const override { return batch.batches[0]; }
  [[nodiscard]] Value padded(Padding& padding) const override { return padding.as_it_is(); }
  [[nodiscard]] Value decompose(Value result) const override;

  Axes axes;
};

/// `x`, with the symbolic shape of `model`. A run fails if their sizes differ.
Value conform(Value x, Value model);

}  // namespace syclone::ir
