// Finding devices, and loading the modules that drive them.
#pragma once

#include "core/device.hpp"

namespace syclone {

/// Devices live as long as the process. Throws `Error` for one that cannot be had.
Device& open_device(DeviceId id);

}  // namespace syclone
