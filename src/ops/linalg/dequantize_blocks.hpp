// A matrix of small integers with a scale for each block, as the QDQ format has it.
#pragma once

#include "ops/linalg/quantized_weights.hpp"

namespace syclone::ops {

/// Gives each element of `x` the entry of its block along `axis`.
ir::Value spread_blocks(ir::Value entries, ir::Value x, std::int64_t axis, std::int64_t block);

/// Operands: the integers, the scales, and perhaps the zero points. It stays whole until a pass has
/// seen whether a product reads it.
struct DequantizeBlocks final : ir::FusedOp {
  DequantizeBlocks(std::int64_t axis, std::int32_t block) : axis(axis), block(block) {}

  /// Whether these are fixed operands of such an op, whose axis is 0 or 1.
  static bool accepts(std::span<const ir::Value> operands, std::int64_t axis, std::int64_t block);

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[1].dtype, operands[0].shape};
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  /// The same values with the blocks along rows, and the integers packed into bytes.
  [[nodiscard]] std::pair<BlockFormat, ir::Values> packed(
      std::span<const ir::Value> operands) const;

  std::int64_t axis;
  std::int32_t block;
};

}  // namespace syclone::ops
