#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace syclone::ops {

/// The draw of a random node, as a function of `stream` and of `tick`, a uint64 scalar, alone.
ir::Value redraw(ir::Value random, std::uint64_t stream, ir::Value tick);

}  // namespace syclone::ops
