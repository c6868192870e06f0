// An op of the CPU's own, which `group_separable_convolutions` makes.
#pragma once

#include <memory>
#include <utility>

#include "ops/nn/conv.hpp"

namespace syclone::cpu {

/// A depthwise convolution with the one before it, the pointwise one after it, or both. Operands:
/// the image, and then each stage's others.
struct SeparableConv final : ir::Op {
  using Stage = std::shared_ptr<const ops::Conv>;

  SeparableConv(Stage before, Stage middle, Stage after)
      : before(std::move(before)), middle(std::move(middle)), after(std::move(after)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  Stage before;
  Stage middle;
  Stage after;
};

}  // namespace syclone::cpu
