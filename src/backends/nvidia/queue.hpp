#pragma once

#include <memory>

#include "backends/nvidia/driver.hpp"
#include "backends/nvidia/functions.hpp"
#include "device/device.hpp"

namespace syclone::cuda {

/// Its own stream is in order with CUDA's default stream.
std::unique_ptr<Queue> make_queue(CUcontext context, Functions& functions);

/// See the public `order_streams`.
void order_streams(CUcontext context, Stream producer, std::optional<Stream> consumer);

}  // namespace syclone::cuda
