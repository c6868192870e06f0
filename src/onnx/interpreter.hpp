#pragma once

#include <memory>

#include "graph/model.hpp"
#include "onnx/source.hpp"

namespace syclone::interchange {

std::unique_ptr<ir::Interpreter> make_interpreter(std::shared_ptr<const Source> source,
                                                  ir::Executor& executor);

}  // namespace syclone::interchange
