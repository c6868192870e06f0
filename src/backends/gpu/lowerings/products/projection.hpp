// Projections on any GPU.
#pragma once

#include "backends/gpu/generation.hpp"
#include "device/lowerings.hpp"
#include "ops/linalg/projection.hpp"

namespace syclone::gpu {

/// A projection's operands, ready to be bound.
struct PendingProjection {
  PendingProjection(const ops::Projection& op, Lowering& lowering);

  /// It leaves the norm to the caller.
  ProjectionProblem operator()(Binder& bind) const;
  [[nodiscard]] Work work() const;

  /// Has the packed weights' scales and zeros be of `type`.
  void convert_scales(Lowering& lowering, DType type);

  /// Applies the norm if there is one, in a launch of its own, and converts x to `type`.
  void normalize(Emitter& emit, DType type);

  float epsilon;
  ProjectionProblem outline;
  View x;
  std::optional<ops::PendingWeights> quantized;
  std::optional<View> floats;  ///< In the type of the factors.
  ops::ProjectionExtras extras;
  View result;
  bool has_fixed_weights = true;  ///< No launch of the plan writes them, or the norm's scale.
};

/// Whether `PendingProjection` can describe it.
bool projection_fits(const ops::Projection& op, const Fit& fit);

/// Launches it for any number of rows.
void launch_projection(Lowering& lowering, PendingProjection pending);

}  // namespace syclone::gpu
