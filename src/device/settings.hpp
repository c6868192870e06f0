// What the environment may change about devices.
#pragma once

#include <cstdlib>
#include <string>

namespace syclone {

/// An environment variable's value, or "" if it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): it is only read.
  return value == nullptr ? "" : value;
}

}  // namespace syclone
