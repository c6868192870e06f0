// What the environment may change about devices.
#pragma once

#include <cstdlib>
#include <string>

#include "device/device.hpp"
#include "core/error.hpp"

namespace syclone {

/// An environment variable's value, or "" if it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library sets none.
  return value == nullptr ? "" : value;
}

/// `tuned`, unless SYCLONE_KERNELS asks for the portable kernels that all others are tested
/// against.
inline KernelFamily chosen_kernels(KernelFamily tuned) {
  const std::string choice = setting("SYCLONE_KERNELS");
  require(choice.empty() || choice == "tuned" || choice == "portable", "SYCLONE_KERNELS is '",
          choice, "': expected tuned or portable");
  return choice == "portable" ? KernelFamily::portable : tuned;
}

}  // namespace syclone
