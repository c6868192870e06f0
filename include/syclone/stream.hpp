#pragma once

#include "syclone/tensor.hpp"

namespace syclone {

/// Makes later work on `consumer` wait for the run that writes `result`, without holding up the
/// host. Throws that run's `Error` if it has failed by now.
void order_after(const Tensor& result, Stream consumer);

}  // namespace syclone
