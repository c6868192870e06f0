// Lays a product's right factor out in the panels that the CPU's kernels read.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/products/gemm.hpp"
#include "device/lowering.hpp"

namespace syclone::cpu {

/// Lays out a factor of the shape [batch..., n, tap..., depth] as [batch..., n, word], in panels.
/// `scales` are dense floats, one for each column of each batch.
View pack(Emitter& emit, const View& given, std::int64_t tap_axes, Words words,
          const std::optional<View>& scales = std::nullopt);

/// Copies what `pack` made of floats or int8 values back, to a view like the one that it was given.
void unpack(Emitter& emit, const View& packed, const View& to, std::int64_t tap_axes, Words words);

}  // namespace syclone::cpu
