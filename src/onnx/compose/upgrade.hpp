#pragma once

#include "onnx/compose/edit.hpp"

namespace syclone::interchange {

/// The same computation in a later opset, without functions or external data. Throws `Error` for a
/// node that cannot be rewritten.
Edit upgrade(const Source& source, int opset);

}  // namespace syclone::interchange
