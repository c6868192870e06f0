// Convolution, plain and transposed.
#pragma once

#include <memory>

#include "device/lowerings.hpp"
#include "ops/nn/window.hpp"

namespace syclone::ops {

/// The image is [batch, spatial..., channel], and the filter [output, spatial..., input of a
/// group].
struct Conv final : Product {
  Conv(Sliding sliding, std::int64_t groups, const EpilogueSpec& epilogue)
      : Product(epilogue), sliding(std::move(sliding)), groups(groups) {}

  [[nodiscard]] ir::OpPtr with(const EpilogueSpec& other) const override {
    return std::make_shared<Conv>(sliding, groups, other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t /*rank*/) const override { return 0; }
  [[nodiscard]] bool uses_gemm(const ir::Dims& filter) const override {
    return groups == 1 || filter.front() != groups || filter.back() != 1;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  /// These two are called before passes give it an epilogue.
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override {
    return batch.by_merging();
  }

  /// Lowers it as an implicit GEMM, whose rows are the windows over `image`.
  View lower_by_gemm(Lowering& lowering, View image, const Window& window) const;

  /// Describes that GEMM, and replaces `image` with the left factor that `launcher` reads.
  [[nodiscard]] ProductProblem outline(Lowering& lowering, const ProductLauncher& launcher,
                                       View& image, const Window& window) const;
  [[nodiscard]] RightFactor right_factor(std::int64_t rank) const;

  /// The second operand as [tap, channel].
  static View depthwise_filter(Lowering& lowering);

  Sliding sliding;
  std::int64_t groups;
};

/// Whether a back end's `ProductLauncher` computes this case.
bool is_tunable_gemm(const Conv& conv, const Fit& fit);

/// The distance between the elements of a layout, if they are evenly spaced.
std::optional<std::int32_t> even_stride(const Layout& layout);

/// One axis of a transposed convolution. One of stride s is a plain one that computes s phases of
/// its result as channels, so no product is spent on inserted zeros.
struct TransposedAxis {
  /// Gives all that any tap reaches.
  static TransposedAxis whole(const Sliding::Axis& axis);

  /// Gives the image that `axis` slides over, and as little of its padding as may be.
  static TransposedAxis covering(const Sliding::Axis& axis);

  /// Where the result has the first tap of the first window.
  [[nodiscard]] std::int64_t offset() const { return front - skipped * stride; }

  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t taps;   ///< Of each phase, with a dilation written out.
  std::int64_t front;  ///< Zeros before the filter, which bring its phases in line with the image.
  std::int64_t skipped;  ///< Rounds of all phases that the result leaves out at its start.
  std::int64_t after;    ///< The plain convolution's padding.
};

/// Multiplies each pixel of `x` by a convolution's `filter` the other way, and spreads it out.
ir::Value convolve_transposed(ir::Value x, ir::Value filter,
                              const std::vector<TransposedAxis>& axes, std::int64_t groups);

}  // namespace syclone::ops
