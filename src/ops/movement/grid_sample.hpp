#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace syclone::ops {

/// ONNX's GridSample. Operands: the image, and the grid in the type that coordinates are computed
/// in.
struct GridSample final : ir::FusedOp {
  enum class Mode : std::uint8_t { linear, nearest, cubic };
  enum class Padding : std::uint8_t { zeros, border, reflection };

  GridSample(Mode mode, Padding padding, bool aligned)
      : mode(mode), padding(padding), aligned(aligned) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  Mode mode;
  Padding padding;
  bool aligned;  ///< The grid's -1 and 1 are the centres of pixels, and not the image's edges.
};

}  // namespace syclone::ops
