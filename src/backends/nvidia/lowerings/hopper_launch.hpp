#pragma once

#include <functional>

#include "backends/nvidia/products.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::nvidia {

using PendingBytes = std::function<gpu::ByteProduct(Binder&)>;

/// Launches a product of 8-bit factors on Hopper. All its rows must be aligned to whole vectors.
void launch_byte_product(Emitter& emit, const ops::PendingProduct& product,
                         const PendingBytes& bytes);

/// What a product of halves does in training that one in inference does not. The rows of all its
/// matrices must be aligned to whole vectors.
struct TrainingTraits {
  gpu::Across across = gpu::Across::neither;
  gpu::Companion companion = gpu::Companion::none;
  std::optional<View> companion_view{};  ///< It lies as c does.

  /// Two more factors, at most 64 deep, whose product is added. Their rows are as a's and b's are.
  std::optional<std::pair<View, View>> adapter{};

  /// If b is an image that is read across: its windows and its channels, which each tap pads to
  /// whole panels.
  std::optional<Window> window{};
  std::int32_t channels = 0;
};

/// Whether the copy engine can gather these windows.
bool fits_tensor_map(const Window& window);

/// `outline` is of one batch. The row stride of a factor that is read across goes along k.
void launch_training_product(Emitter& emit, const ops::PendingProduct& product,
                             const TrainingTraits& traits);

/// The same for a product that reads both factors across, and has no c yet. It gives [part, m, n],
/// which are in `storage` unless they remain to be added up.
View launch_outer_product(Emitter& emit, ops::PendingProduct product, const TrainingTraits& traits,
                          DType storage);

}  // namespace syclone::nvidia
