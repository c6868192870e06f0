#pragma once

#include <onnx/onnx_pb.h>

#include "graph/model.hpp"
#include "onnx/tensors.hpp"

namespace syclone::interchange {

ir::Model import_model(onnx::ModelProto proto, const Folder& folder);

}  // namespace syclone::interchange
