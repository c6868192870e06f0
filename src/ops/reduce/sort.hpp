#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/lowering.hpp"

namespace syclone::ops {

struct Ordering {
  bool descending = false;
  std::optional<std::int64_t> bound{};  ///< If known, keys are integers from zero to below this.
};

/// `sort_positions` of dense keys, as int32 of this shape.
View launch_sort(Emitter& emit, const View& keys, const Shape& shape, const Ordering& ordering);

extern Hook<std::optional<View>(Emitter&, const View& keys, const Shape& shape, const Ordering&)>
    tuned_sort;

}  // namespace syclone::ops
