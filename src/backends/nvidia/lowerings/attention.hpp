// How Hopper takes over attention for many queries.
#pragma once

#include "device/hook.hpp"
#include "ops/attention/lowering.hpp"

namespace syclone::nvidia {

/// q, k and v are aligned rows of one 16-bit type, which the result has too unless it is float32.
extern Hook<bool(Emitter&, const ops::PendingAttention&)> faster_attention;

}  // namespace syclone::nvidia
