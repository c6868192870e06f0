// The element-wise steps that a back end may take over.
#pragma once

#include <vector>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::ops {

/// An element-wise program and its operands, ready to be bound.
struct PendingMap {
  /// All views have one shape. `type` names the arithmetic.
  PendingMap(const Program& program, DType type, std::vector<View> inputs, View output);
  MapProblem operator()(Binder& bind) const;

  /// Whether it calls only the functions that tuned kernels have.
  [[nodiscard]] bool is_fusible() const;

  /// Whether a kernel that computes in float gives the right result.
  [[nodiscard]] bool fits_float() const;

  MapProblem outline;
  DType type;
  std::vector<View> inputs;
  View output;
};

/// The map is not empty, and its axes are merged as far as possible.
extern Hook<bool(Emitter&, const PendingMap&)> tuned_map;

/// See `copy`. What a back end declines becomes a map.
extern Hook<bool(Emitter&, const View& from, const View& to)> tuned_copy;

}  // namespace syclone::ops
