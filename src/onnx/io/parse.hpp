// Parsing an ONNX file, with each large tensor read straight into the memory that keeps it.
#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <onnx/onnx_pb.h>

#include "onnx/io/store.hpp"

namespace syclone::interchange {

/// `stream` holds `size` bytes. Throws `Error` unless they are a model. Its large initializers and
/// attributes are left to `store`.
onnx::ModelProto parse_model(google::protobuf::io::ZeroCopyInputStream& stream, int size,
                             Store& store);

}  // namespace syclone::interchange
