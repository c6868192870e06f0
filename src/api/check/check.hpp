// What stands between a kind of device that the tests have never run on and a wrong result.
#pragma once

#include "device/device.hpp"

namespace syclone::check {

/// `open_device`, after the short check unless the device is proven or has passed that before.
/// Throws `DeviceError` if it fails.
Device& open_checked(DeviceId id);

}  // namespace syclone::check
