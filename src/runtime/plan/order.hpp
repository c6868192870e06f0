// Which of a plan's steps can run at once.
#pragma once

#include "runtime/plan/plan.hpp"

namespace syclone::runtime {

/// Orders only the steps of which one writes what the other touches.
Precedence find_order(const Plan& plan);

}  // namespace syclone::runtime
