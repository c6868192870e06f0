// The step of a gather that a back end may take over.
#pragma once

#include <array>

#include "device/hook.hpp"
#include "ops/movement/selection.hpp"

namespace syclone::ops {

struct PendingGather {
  [[nodiscard]] Work work() const {
    return {.bytes = 2.0 * static_cast<double>(byte_count(data.dtype, result.shape()))};
  }

  View data;
  View indices;
  View result;  ///< Dense.

  /// For each element of the result, its place in the data before the lookup, and the place of its
  /// index tuple. Their axes are merged as far as possible.
  std::array<Layout, 2> layouts;
  portable::Lookup lookup;
};

extern Hook<bool(Emitter&, const PendingGather&)> tuned_gather;

}  // namespace syclone::ops
