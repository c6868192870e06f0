#pragma once

#include "device/kernel_hook.hpp"
#include "ops/nn/portable/col2im.hpp"

namespace syclone::ops {

extern KernelHook<Col2ImProblem> tuned_col2im;

}  // namespace syclone::ops
