// Launching element-wise programs, and the copies that all ops make with them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/lowering.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::ops {

/// Whether tuned kernels, which compute in float, can serve values of this type.
constexpr bool computes_in_float(DType type) { return is_float(type) && type != DType::float64; }

constexpr bool is_byte_integer(DType type) { return type == DType::int8 || type == DType::uint8; }

/// Calls `visitor` with a value of the type that portable kernels compute `type` in.
template <class Visitor>
void visit_arithmetic(DType type, const Visitor& visitor) {
  if (type == DType::float64) return visitor(double{});
  if (is_float(type) || type == DType::boolean) return visitor(float{});
  if (type == DType::uint64) return visitor(std::uint64_t{});
  visitor(std::int64_t{});
}

/// The same for kernels that compute only in floats.
template <class Visitor>
void visit_wide(DType type, const Visitor& visitor) {
  if (type == DType::float64) return visitor(double{});
  visitor(float{});
}

/// Calls `visitor` with the width of the runs that a portable kernel takes rows of `size` in.
template <class Visitor>
void visit_width(const Target& target, std::int64_t size, const Visitor& visitor) {
  if (target.prefers().takes_long_runs && size % 32 == 0)
    return visitor(std::integral_constant<int, 32>());
  if (size % 8 == 0) return visitor(std::integral_constant<int, 8>());
  visitor(std::integral_constant<int, 1>());
}

/// Runs `program`, in the arithmetic of `type`, on `inputs` broadcast to `output`.
void launch_map(Emitter& emit, const Program& program, DType type, const std::vector<View>& inputs,
                const View& output);

/// Broadcasts and converts as needed.
void copy(Emitter& emit, const View& from, const View& to);

/// `view` itself if it is dense, aligned and of type `dtype`; else a copy that is.
View make_dense(Emitter& emit, const View& view, DType dtype);

/// A dense operand, converted to `dtype` or, without one, of the type that it is stored in.
View dense_input(Lowering& lowering, std::size_t operand,
                 std::optional<DType> dtype = std::nullopt);

/// A dense copy of `view` with the given numbers of elements added around each axis, which hold
/// `filler`'s one element.
View pad(Emitter& emit, const View& view, const Shape& before, const Shape& after,
         const View& filler, DType dtype);

/// Constant zeros, by default a scalar.
View zero(Emitter& emit, DType dtype, const Shape& shape = {});

/// Splits one axis in two, which strides can always express.
View split_axis(View view, std::int64_t axis, std::int64_t outer);

}  // namespace syclone::ops
