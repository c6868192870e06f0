// The steps of finding true elements that a back end may take over.
#pragma once

#include "device/kernel_hook.hpp"
#include "ops/reduce/portable/compact.hpp"

namespace syclone::ops {

extern KernelHook<portable::CountTrue> tuned_count_true;
extern KernelHook<portable::LocateTrue> tuned_locate_true;

}  // namespace syclone::ops
