// Device copies of host tensors that never change, shared by all plans that use them.
#pragma once

#include <memory>

#include "device/device.hpp"

namespace syclone::runtime {

/// The copy is complete when the call returns, and lives as long as someone holds it.
std::shared_ptr<void> shared_upload(Device& device, Queue& queue, const Tensor& tensor);

}  // namespace syclone::runtime
