// Running the steps of a plan in which the host decides what is launched.
#pragma once

#include "graph/lowering.hpp"

namespace syclone::runtime {

/// The launch that stands for such a step in a plan's list. It does nothing.
struct Steered {
  [[nodiscard]] static std::int64_t tasks() { return 0; }
  static void run(std::int64_t /*task*/) {}
};

void steer(const ir::Procedure& procedure, ir::Binder& binder, Queue& queue);

}  // namespace syclone::runtime
