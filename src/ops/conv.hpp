// Convolution, alone and in the groups that the CPU runs as one kernel.
#pragma once

#include <memory>

#include "ops/window.hpp"

namespace syclone::ops {

/// The image is [batch, spatial..., channel], and the filter [output, spatial..., input of a
/// group].
struct Conv final : Product {
  /// Below this, the CPU does better to read a row of the window as one long tap.
  static constexpr std::int64_t few_channels = 16;

  Conv(Sliding sliding, std::int64_t groups, const Tail& tail)
      : Product(tail), sliding(std::move(sliding)), groups(groups) {}

  [[nodiscard]] ir::OpPtr with(const Tail& other) const override {
    return std::make_shared<Conv>(sliding, groups, other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t /*rank*/) const override { return 0; }
  [[nodiscard]] bool uses_gemm(const ir::Dims& filter) const override {
    return groups == 1 || filter.front() != groups || filter.back() != 1;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  ir::View lower(ir::Lowering& lowering) const override;

  /// The convolution as a product, whose left factor is `image` once that has been prepared.
  [[nodiscard]] ProductProblem outline(ir::Lowering& lowering, const ProductLauncher& launcher,
                                       ir::View& image) const;
  [[nodiscard]] RightFactor right_factor(std::int64_t rank) const;

  /// As [tap, channel].
  static ir::View depthwise_filter(ir::Lowering& lowering);

  Sliding sliding;
  std::int64_t groups;
};

/// A depthwise convolution with the one before it, the pointwise one after it, or both. Operands:
/// the image, and then each stage's others.
struct Separable final : ir::Op {
  using Stage = std::shared_ptr<const Conv>;

  Separable(Stage before, Stage middle, Stage after)
      : before(std::move(before)), middle(std::move(middle)), after(std::move(after)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  ir::View lower(ir::Lowering& lowering) const override;

  Stage before;
  Stage middle;
  Stage after;
};

}  // namespace syclone::ops
