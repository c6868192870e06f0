#pragma once

#include <memory>

#include "ir/model.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {

using SourceProvider = decltype(ir::Model::source);

/// It asks for the source when it first runs.
std::unique_ptr<ir::Interpreter> make_interpreter(SourceProvider source, ir::Executor& executor);

}  // namespace syclone::interchange
