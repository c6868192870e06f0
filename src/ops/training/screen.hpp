// Checking and measuring all gradients of a step in a few launches.
#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Gathers what checks find, in place: see `portable::Alarm`. It is new in each run, as `anchor`
/// is.
ir::Value make_alarm(ir::Value anchor);

/// A scalar, once the checks that gave `tokens` are done: NaN if they met a number that is not
/// finite, else infinity if one was past its limit, and else zero.
ir::Value read_alarm(ir::Value alarm, const ir::Values& tokens);

/// Checks that no element of `arrays` is larger in magnitude than the scalar `limit`, and gives
/// tokens. Each depends on arrays that are computed at about the same time.
ir::Values screen(ir::Value alarm, ir::Value limit, ir::Values arrays);

/// A float64 scalar. It is finite for any finite arrays of float32.
ir::Value sum_of_squares(const ir::Values& arrays);

}  // namespace syclone::ops
