// The ways in which `gpu::HopperGemm` can divide a product, and which of them is likely fastest.
#pragma once

#include <string>
#include <vector>

#include "backends/nvidia/products.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::nvidia {

struct HopperTiling {
  std::int32_t rows = 0;
  std::int32_t columns = 0;
  bool in_turns = false;  ///< See `gpu::HopperSchedule`.
  bool is_light = false;  ///< Two work-groups fit a multiprocessor.
  std::int32_t splits = 1;
  Activation::Kind gate = Activation::Kind::none;
  std::int32_t parts = 1;  ///< Of k, which another launch adds up.
  gpu::Across across = gpu::Across::neither;
  gpu::Companion companion = gpu::Companion::none;
  bool has_adapter = false;
  bool in_pairs = false;

  [[nodiscard]] bool has_slope() const { return companion > gpu::Companion::gelu; }

  bool operator==(const HopperTiling&) const = default;
};

inline std::int32_t bytes_of(const View& view) { return to_int32(size_of(view.dtype)); }

std::string to_string(const HopperTiling& tiling);

bool has_aligned_rows(const ProductProblem& p, const View& like_c);

gpu::HopperSchedule schedule_of(const ops::PendingProduct& product, const HopperTiling& tiling,
                                const Target& target);

/// The tilings that can compute a product that `can_copy`, with the likely fastest first.
/// They all have the gate, the reading and the companion of `like`.
std::vector<HopperTiling> list_hopper_tilings(const ops::PendingProduct& product,
                                              const HopperTiling& like, const Target& target);

/// Adds the ways in which two work-groups share b. That saves power, which bounds a run of large
/// products, but starts more slowly. The first of `found` is the likely fastest.
std::vector<HopperTiling> with_pairs(std::vector<HopperTiling> found, const ProductProblem& p);

/// The same product with its k in so many batches, or in fewer if those would be empty.
ops::PendingProduct in_parts(ops::PendingProduct product, std::int32_t parts);

/// The best way for each tile and each number of waves, and the likely fastest of all first.
std::vector<HopperTiling> list_outer_tilings(const ops::PendingProduct& product,
                                             const Target& target);

}  // namespace syclone::nvidia
