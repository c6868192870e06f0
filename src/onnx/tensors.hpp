// Reading ONNX's tensors.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <optional>

#include "syclone/tensor.hpp"

namespace syclone::interchange {

/// Where a model's external data lies. A model that came as bytes has no folder.
using Folder = std::optional<std::filesystem::path>;

Tensor read_tensor(const onnx::TensorProto& proto, const Folder& folder);

/// The same, but takes the bytes out of `proto` where that saves a copy.
Tensor take_tensor(onnx::TensorProto& proto, const Folder& folder);

}  // namespace syclone::interchange
