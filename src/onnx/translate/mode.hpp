#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/graph.hpp"

namespace syclone::interchange {

/// How to read the operators that differ between training and inference.
struct Mode {
  std::optional<bool> batch_statistics{};  ///< Overrides the mode of each batch norm.
  bool drops_out = true;                   ///< Else dropout is off, whatever the model says.
  bool widens_float16 = false;    ///< All such values become float32, as gradients would underflow.
  bool stores_constants = false;  ///< Large ones become anonymous parameters.

  /// Is told of each weight that a batch norm reads as a running statistic, as that is traced, and
  /// of its next value if it has one.
  std::function<void(const std::string& name, ir::Value next)> visit_statistic{};
};

}  // namespace syclone::interchange
