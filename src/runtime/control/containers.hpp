// Sequences and optionals at run time, and joining many tensors without compiling anything.
#pragma once

#include <span>

#include "ir/program.hpp"
#include "runtime/control/values.hpp"

namespace syclone::runtime::control {

RunValue run_container(const ir::Container& action, RunValues operands, const Placement& placement);

/// Concatenates one or more tensors along `axis`, which is a new one if it `stacks`. The result is
/// dense, and on the device.
Tensor join(std::span<const Tensor> parts, std::int64_t axis, bool stacks,
            const Placement& placement);

}  // namespace syclone::runtime::control
