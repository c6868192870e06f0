// Padding with a tensor's own elements.
#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace syclone::ops {

enum class Border : std::uint8_t { edge, reflect, wrap };

/// `amounts` has those before each of `axes`, and then those after.
ir::Value extend(ir::Value x, Border border, const Axes& axes, ir::Value amounts);

}  // namespace syclone::ops
