// Group and instance norms of channels-last images.
#pragma once

#include "device/lowering.hpp"
#include "ir/graph.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::ops {

/// Operands: the image, and a scale and a bias for each channel. Passes make it.
struct GroupNorm final : ir::FusedOp {
  GroupNorm(std::int64_t groups, float epsilon, const Activation& activation)
      : groups(groups), epsilon(epsilon), activation(activation) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] bool keeps_magnitude() const override { return true; }

  std::int64_t groups;
  float epsilon;
  Activation activation;
};

/// A node's dense operands and its result, ready to be bound.
struct PendingGroupNorm {
  /// With `input_type`, the image is converted to it.
  PendingGroupNorm(const GroupNorm& op, Lowering& lowering, std::optional<DType> input_type = {});

  /// A launch that only takes statistics leaves the result out.
  GroupNormProblem operator()(Binder& bind, bool writes) const;

  View input;
  View scale;
  View bias;
  View result;
  GroupNormProblem outline;
};

}  // namespace syclone::ops
