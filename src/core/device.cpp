#include "core/device.hpp"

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

void Queue::use_stream(std::optional<Stream> stream) {
  require(!stream, "a stream was given, but only cuda devices have streams");
}

}  // namespace syclone
