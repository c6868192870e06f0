#include "device/device.hpp"

#include <chrono>

#include "core/error.hpp"

namespace syclone {

std::string_view to_string(Backend backend) {
  switch (backend) {
    case Backend::sycl: return "sycl";
    case Backend::cuda: return "cuda";
    default: return "cpu";
  }
}

std::string to_string(DeviceId device) {
  return device.backend == Backend::cpu ? "cpu" : concat(device.backend, ":", device.index);
}

std::vector<double> Queue::time(std::span<const Launch> launches) {
  std::vector<double> seconds;
  seconds.reserve(launches.size());
  wait();
  for (const Launch& launch : launches) {
    const auto start = std::chrono::steady_clock::now();
    submit({&launch, 1});
    wait();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

void Queue::use_stream(std::optional<Stream> stream) {
  require(!stream, "a stream was given, but only cuda devices have streams");
}

}  // namespace syclone
