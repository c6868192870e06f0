// Drives a loop from the host.
#pragma once

#include <functional>

#include "ir/program.hpp"
#include "runtime/control/values.hpp"

namespace syclone::runtime::control {

/// `run_body` takes the body's inputs and gives its outputs.
RunValues run_loop(const ir::Loop& loop, RunValues operands,
                   const std::function<RunValues(RunValues)>& run_body, const Placement& placement);

}  // namespace syclone::runtime::control
