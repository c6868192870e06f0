#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/lowering.hpp"

namespace syclone::ops {

/// `sort_positions` of dense keys, as int32 of this shape.
View launch_sort(Emitter& emit, const View& keys, const Shape& shape, bool descending);

extern Hook<std::optional<View>(Emitter&, const View& keys, const Shape& shape, bool descending)>
    tuned_sort;

}  // namespace syclone::ops
