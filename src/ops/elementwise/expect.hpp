// Checks of sizes that only planning tells.
#pragma once

#include <string>

#include "ir/graph.hpp"

namespace syclone::ops {

/// `x`, unless `condition`, one truth value of sizes, is false. Then it throws `Error` with the
/// message and the shape of `x`: at once if that is known, and else when the graph is planned.
ir::Value expect(ir::Value x, ir::Value condition, const std::string& message);

}  // namespace syclone::ops
