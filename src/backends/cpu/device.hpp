#pragma once

#include <memory>

#include "device/device.hpp"

namespace syclone {

std::unique_ptr<Device> make_cpu_device();

}  // namespace syclone
