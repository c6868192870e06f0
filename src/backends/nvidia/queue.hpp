#pragma once

#include <memory>

#include "device/device.hpp"
#include "backends/nvidia/driver.hpp"
#include "backends/nvidia/functions.hpp"

namespace syclone::cuda {

/// Its own stream is in order with CUDA's default stream.
std::unique_ptr<Queue> make_queue(CUcontext context, Functions& functions);

/// See the public `order_streams`.
void order_streams(CUcontext context, Stream producer, std::optional<Stream> consumer);

}  // namespace syclone::cuda
