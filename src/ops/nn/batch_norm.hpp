// The sums over a batch that batch normalisation and its gradient need.
#pragma once

#include <cstddef>
#include <span>

#include "device/lowering.hpp"
#include "ir/gradient.hpp"

namespace syclone::ops {

/// Gives some sums for each channel of its first operand, a channels-last image.
struct ChannelSums : ir::FusedOp {
  explicit ChannelSums(std::size_t results) : results(results) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;

  std::size_t results;
};

/// The mean, the variance, and the residue: what rounding took from the mean.
struct Moments final : ChannelSums {
  Moments() : ChannelSums(3) {}

  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
};

/// Of an image x, weights w of its shape and a vector c: the sums of w, and of w (x - c).
struct WeightedSums final : ChannelSums {
  WeightedSums() : ChannelSums(2) {}

  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
};

/// Lowerings for float32 on the partial sums of the target's `Reducer`. A back end registers them
/// for the numbers of channels that its kernel takes.
View lower_moments(const Moments& op, Lowering& lowering);
View lower_weighted_sums(const WeightedSums& op, Lowering& lowering);

}  // namespace syclone::ops
