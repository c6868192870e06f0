// Parsing an ONNX file, with each initializer read straight into the memory that keeps it.
#pragma once

#include <google/protobuf/io/zero_copy_stream.h>
#include <onnx/onnx_pb.h>

#include <map>

#include "syclone/tensor.hpp"

namespace syclone::interchange {

struct ParsedModel {
  onnx::ModelProto proto;

  /// The `raw_data` that `proto` lacks, as bytes, by the position of the main graph's initializer.
  std::map<int, Tensor> raw_data;
};

/// `stream` holds `size` bytes. Throws `Error` unless they are a model.
ParsedModel parse_model(google::protobuf::io::ZeroCopyInputStream& stream, int size);

}  // namespace syclone::interchange
