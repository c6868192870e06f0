#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace syclone {

enum class Backend : std::uint8_t { cpu, sycl, cuda };

/// Names a device. The default is the host's CPU.
struct DeviceId {
  Backend backend = Backend::cpu;
  int index = 0;

  bool operator==(const DeviceId&) const = default;
};

/// A caller's `cudaStream_t`. Zero is CUDA's default stream.
using Stream = std::uintptr_t;

/// "cpu", "sycl" or "cuda".
std::string_view to_string(Backend backend);

/// "cpu", "sycl:0" or "cuda:0".
std::string to_string(DeviceId device);

struct DeviceInfo {
  DeviceId id;
  std::string description;
  bool is_gpu = false;
};

struct MissingBackend {
  Backend backend;
  std::string reason;  ///< Why it has no device, and what to install.
};

/// Every device that can be used, the CPU first.
std::vector<DeviceInfo> devices();

/// The back ends that offer no device on this machine.
std::vector<MissingBackend> missing_backends();

/// Finds "auto", "cpu", "sycl[:N]" or "cuda[:N]". Throws `Error` if it cannot be had, and for
/// "auto" also if a GPU is there but its driver fails.
DeviceInfo find_device(std::string_view name);

}  // namespace syclone
