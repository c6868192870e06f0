#include "device/device.hpp"

#include <chrono>

#include "core/error.hpp"
#include "device/settings.hpp"

namespace syclone {

constinit const KernelSet portable_kernels;

Target Device::target(int threads) const {
  const std::string choice = setting("SYCLONE_KERNELS");
  require(choice.empty() || choice == "tuned" || choice == "generic" || choice == "portable",
          "SYCLONE_KERNELS is '", choice, "': expected tuned, generic or portable");
  const KernelSet* set = choice == "portable" ? &portable_kernels : &kernels();
  while (choice == "generic" && set->is_vendor_specific) set = set->fallback;
  return {capabilities(threads), set};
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
