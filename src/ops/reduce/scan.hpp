// Launching running sums and products.
#pragma once

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/reduce/portable/scan.hpp"

namespace syclone::ops {

/// Both views are dense, not empty, and of one type.
void launch_scan(Emitter& emit, Fn fn, bool exclusive, const View& x, std::int64_t axis,
                 const View& result);

extern Hook<bool(Emitter&, const ScanProblem& outline, const View& x, const View& result)>
    tuned_scan;

}  // namespace syclone::ops
