#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// Ends a run that the host does not wait for. It moves the context's fault flag to the run's own
/// verdict, and if the run failed, overwrites its outputs. It is one work-item, since that is
/// quickest when nothing failed.
struct Conclude {
  /// Verdicts beside the faults' numbers, which are positive.
  static constexpr std::int32_t sound = 0;
  static constexpr std::int32_t inherited = -1;

  struct Output {
    void* data;
    std::uint64_t poison;
    std::int32_t count;
    std::int32_t element_bytes;
  };

  std::int32_t* fault_flag = nullptr;
  std::int32_t* verdict = nullptr;
  std::array<const std::int32_t*, 8> causes{};  ///< The verdicts of runs whose results it read.
  std::array<Output, 32> outputs{};
  std::int32_t cause_count = 0;
  std::int32_t output_count = 0;
  std::uint32_t count = 1;

  void operator()(std::uint32_t /*index*/) const {
    std::int32_t found = *fault_flag;
    for (std::int32_t cause = 0; cause < cause_count; ++cause)
      found = *causes[cause] == sound ? found : inherited;
    if (found != sound) {
      for (std::int32_t output = 0; output < output_count; ++output) spoil(outputs[output]);
      *fault_flag =
          verdict == nullptr ? found : sound;  // Without a verdict, another launch follows.
    }
    if (verdict != nullptr) *verdict = found;
  }

  static void spoil(const Output& output) {
    const auto fill = [&]<class Bits>(Bits poison) {
      for (std::int32_t at = 0; at < output.count; ++at)
        static_cast<Bits*>(output.data)[at] = poison;
    };
    switch (output.element_bytes) {
      case 1: return fill(static_cast<std::uint8_t>(output.poison));
      case 2: return fill(static_cast<std::uint16_t>(output.poison));
      case 4: return fill(static_cast<std::uint32_t>(output.poison));
      default: return fill(output.poison);
    }
  }
};

using conclude_kernels = KernelList<Conclude>;

}  // namespace syclone::portable
