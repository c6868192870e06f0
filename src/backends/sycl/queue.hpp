// Launching through the SYCL runtime.
#pragma once

#include <memory>
#include <sycl/sycl.hpp>

#include "core/error.hpp"
#include "device/device.hpp"

namespace syclone {

/// Calls `action`, and turns what SYCL throws into an `Error`.
template <class Action>
decltype(auto) checked(const Action& action) {
  try {
    return action();
  } catch (const sycl::exception& error) {
    const bool lacks_memory = error.code() == sycl::errc::memory_allocation;
    throw_error(lacks_memory ? ErrorKind::out_of_memory : ErrorKind::device,
                concat("SYCL failed: ", error.what()));
  }
}

std::unique_ptr<Queue> make_sycl_queue(const sycl::context& context, const sycl::device& device);

}  // namespace syclone
