// Conversions to and from the types of eight bits and fewer that `is_coded` names.
#pragma once

#include <utility>

#include "ir/graph.hpp"

namespace syclone::ops {

struct Rounding {
  enum class Direction : std::uint8_t { up, down, nearest };

  bool saturates = true;
  Direction direction = Direction::up;  ///< For float8_e8m0fnu. The others round to the nearest.
};

/// Gives float32, which holds every code's value.
ir::Value decode(ir::Value quantized);
ir::Value encode(ir::Value x, DType type, const Rounding& rounding = {});

/// The codes that `decode` gave this value for, or null.
ir::Value decoded_codes(ir::Value value);

/// The value that a saturating `encode` gave these codes of floats for, or null.
ir::Value encoded_value(ir::Value codes);

/// The same bits as another type of the same size.
ir::Value reinterpret(ir::Value x, DType type);

/// The lowest and highest value of an integer type of up to 32 bits.
std::pair<double, double> integer_range(DType type);

/// Whether `type` is an integer type, coded or not.
bool holds_integers(DType type);

}  // namespace syclone::ops
