#pragma once

#include "graph/model.hpp"
#include "onnx/parse.hpp"
#include "onnx/tensors.hpp"

namespace syclone::interchange {

ir::Model import_model(ParsedModel parsed, const Folder& folder);

}  // namespace syclone::interchange
