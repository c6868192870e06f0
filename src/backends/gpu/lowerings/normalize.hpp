#pragma once

#include "ops/nn/rms_norm.hpp"

namespace syclone::gpu {

void launch_rms_norm(Emitter& emit, const ops::PendingRmsNorm& pending);

}  // namespace syclone::gpu
