// Which of the matrix units that kernels are written for a device has.
#pragma once

#include <algorithm>

#include "backends/gpu/matrix.hpp"
#include "device/target.hpp"

namespace syclone::gpu::matrix {

/// Calls `visitor` with the target's unit for factors of `type`. False if it has none.
template <class Visitor, class... Units>
bool visit_joint_unit(const Target& target, DType type, const Visitor& visitor,
                      List<Units...> /*units*/) {
  const auto has = [&](const MatrixShape& shape) {
    return std::ranges::count(target.matrix_shapes, shape) != 0;
  };
  return target.local_bytes >= max_local_bytes &&
         ((has(Units::shape(type)) && (visitor(Units{}), true)) || ...);
}

inline bool has_joint_unit(const Target& target, DType type) {
  return is_half(type) && visit_joint_unit(target, type, [](auto) {}, JointUnits{});
}

/// Calls `visitor` with the unit that multiplies the 16-bit `type`, and with a value of that.
template <class Visitor>
void visit_unit(const Target& target, DType type, const Visitor& visitor) {
  const auto with_type = [&](auto unit) {
    type == DType::float16 ? visitor(unit, Float16{}) : visitor(unit, BFloat16{});
  };
  if (!visit_joint_unit(target, type, with_type, JointUnits{})) with_type(Fma{});
}

/// The same for any type of factors.
template <class Visitor>
void visit_any_unit(const Target& target, DType type, const Visitor& visitor) {
  if (is_half(type)) return visit_unit(target, type, visitor);
  if (visit_joint_unit(target, DType::float16, [](auto) {}, List<Xmx16>{}))
    return visitor(Fma16{}, float{});
  visitor(Fma{}, float{});
}

}  // namespace syclone::gpu::matrix
