// Reading ONNX's tensors.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <optional>

#include "syclone/tensor.hpp"

namespace syclone::interchange {

/// The folder of a model's external data, given by the model's own path. A model that came as bytes
/// has none.
using Folder = std::optional<std::filesystem::path>;

Tensor read_tensor(const onnx::TensorProto& proto, const Folder& folder);

Tensor read_sparse_tensor(const onnx::SparseTensorProto& proto, const Folder& folder);

/// As `read_tensor`, but takes the bytes out of `proto` where that saves a copy.
Tensor take_tensor(onnx::TensorProto& proto, const Folder& folder);

}  // namespace syclone::interchange
