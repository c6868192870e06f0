#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace syclone {

/// The base class of what the library throws. The message names the cause, for a person to read.
/// A program tells causes apart by the classes below.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A model cannot be read or built, or uses something that Syclone lacks.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The data of a call do not fit the model: a name, a type, a shape, or a value such as an index.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A device is absent, or its driver has failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The host or a device cannot supply the memory. A smaller batch may fit.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

struct LastIterate;

/// An iterative solver has not reached its tolerance.
class ConvergenceError : public Error {
 public:
  explicit ConvergenceError(const std::string& message,
                            std::shared_ptr<const LastIterate> last = nullptr)
      : Error(message), last(std::move(last)) {}

  std::shared_ptr<const LastIterate> last;  ///< Null if it failed in another process.
};

}  // namespace syclone
