// Running the steps of a plan in which the host decides what is launched.
#pragma once

#include "device/lowering.hpp"

namespace syclone::runtime {

/// The launch that stands for such a step in a plan's list. It does nothing.
struct HostDriven {
  [[nodiscard]] static std::int64_t tasks() { return 0; }
  static void run(std::int64_t /*task*/) {}
};

void drive_from_host(const Procedure& procedure, Device& device, const Target& target,
                     Binder& binder, Queue& queue);

}  // namespace syclone::runtime
