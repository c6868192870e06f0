// Batch normalisation by the batch's own statistics, and its gradient. Images are channels-last.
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

/// Operands: the image, and vectors of the weights, the biases and the two running statistics.
struct BatchStatistics final : ChannelSums {
  /// The image becomes (x - mean) * scale + shift. `reciprocal` is that of the deviation.
  enum Result : std::uint8_t {
    mean,
    residue,
    reciprocal,
    scale,
    shift,
    next_mean,
    next_variance,
    count
  };

  BatchStatistics(float epsilon, float momentum)
      : ChannelSums(count), epsilon(epsilon), momentum(momentum) {}

  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  float epsilon;
  float momentum;
};

/// Operands: the image, the seed, and the statistics from `mean` to `shift`. Gives the gradients of
/// the image, the weights and the biases.
struct BatchNormGradient final : ir::FusedOp {
  static constexpr std::size_t first_statistic = 2;

  explicit BatchNormGradient(bool is_rectified) : is_rectified(is_rectified) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;
  [[nodiscard]] bool keeps_magnitude() const override { return true; }

  bool is_rectified;  ///< The seed is that of a ReLU after the norm.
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
