// Chooses, sizes and launches `gpu::HopperGemm`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/linalg/product.hpp"

namespace syclone::ops {

struct HopperTiling {
  bool operator==(const HopperTiling&) const = default;

  std::int32_t rows = 0;
  std::int32_t columns = 0;
  bool in_turns = false;  ///< See `gpu::HopperSchedule`.
  bool is_light = false;  ///< Two work-groups fit a multiprocessor.
  std::int32_t splits = 1;
};

std::string to_string(const HopperTiling& tiling);

/// The tilings that can compute a product, with the likely fastest first. There are none if the
/// copy engine cannot read its operands.
std::vector<HopperTiling> list_hopper_tilings(const PendingProduct& product, const Target& target);

void launch_on_hopper(Emitter& emit, const PendingProduct& product, const HopperTiling& tiling);

}  // namespace syclone::ops
