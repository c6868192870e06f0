// What a plan is made for: a device's capabilities, and the kernels that it runs.
#pragma once

#include <cstdint>

#include "device/capabilities.hpp"

namespace syclone {

/// How values of 16-bit float types are stored between kernels.
enum class HalfStorage : std::uint8_t {
  as_typed,   ///< In the type that the model gives them.
  widened,    ///< As float32, but for element-wise results: the other kernels write nothing else.
  preferred,  ///< In 16 bits, and so are the float32 values around products if precision allows.
};

/// What suits a set of kernels, for the passes and ops that all devices share.
struct Preferences {
  HalfStorage half_storage = HalfStorage::as_typed;

  /// Whether products get faster if their float32 factors are rounded to this 16-bit type.
  bool (*gains_from)(DType half) = [](DType) { return false; };

  /// Kernels take strided operands, so each part of a concatenation is written into its place.
  bool concatenates_in_place = false;

  /// A work-item of a portable kernel is best given a run of elements, and not just one.
  bool takes_long_runs = false;

  /// Scaling a filter is cheaper than scaling the result, even if the filter changes in each run.
  bool scales_changing_filters = false;

  /// Launches that share no memory run at once, so memory should rest for so many before its reuse.
  std::size_t reuse_pause = 0;
};

/// A back end's tuned kernels, which it registers under this object's address: see `Hook` and
/// `add_lowering`. What a set has no kernel for goes to its `fallback`, and in the end to the op's
/// own portable kernel.
struct KernelSet {
  const KernelSet* fallback = nullptr;
  Preferences preferences{};
  bool is_vendor_specific = false;  ///< SYCLONE_KERNELS=generic passes it over.
};

/// Holds no tuned kernel. All others are tested against it.
extern const KernelSet portable_kernels;

struct Target : Capabilities {
  const KernelSet* kernel_set = &portable_kernels;

  [[nodiscard]] const Preferences& prefers() const { return kernel_set->preferences; }

  /// False if it runs portable kernels alone, which then follow each op's definition most closely.
  [[nodiscard]] bool is_tuned() const { return kernel_set != &portable_kernels; }
};

}  // namespace syclone
