// What the names and notes in an exported file say of an initializer.
#pragma once

#include <cstdint>
#include <string_view>

namespace syclone::interchange {

/// What an initializer was before the export.
enum class Provenance : std::uint8_t {
  unknown,
  attribute,  ///< A parameter or a buffer of a module, and so no literal.
  parameter,
  derived,  ///< Computed from parameters, or from their shapes.
  constant,
};

/// Whether a tool made the name up, as "onnx::MatMul_7" or "val_92".
bool is_generated(std::string_view name);

/// What follows the last dot or slash.
std::string_view leaf_of(std::string_view name);

}  // namespace syclone::interchange
