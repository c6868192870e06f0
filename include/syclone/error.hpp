#pragma once

#include <stdexcept>

namespace syclone {

/// The base class of what the library throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace syclone
