// Finding devices, and loading the modules that drive them.
#pragma once

#include "device/device.hpp"
#include "syclone/error.hpp"

namespace syclone {

/// What a module throws where it has nothing to drive. Any other `Error` is its driver's fault.
class NoDevice : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Whether its driver was started before a fork, and so has lost its threads and its connections.
bool is_inherited(DeviceId id);

/// Throws `Error` if it is.
void check_not_inherited(DeviceId id);

/// Defined by the back end that is built into the library. Its kernels run in the host's memory.
std::unique_ptr<Device> make_host_device();

/// The host with its tuned kernels, whatever SYCLONE_KERNELS says, on one thread. It has a kernel
/// for every fused op that another device may have kept.
Target host_target();

/// Devices live as long as the process. Throws `Error` for one that cannot be had.
Device& open_device(DeviceId id);

}  // namespace syclone
