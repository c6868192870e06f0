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

/// A tensor's name and notes.
onnx::TensorProto without_data(const onnx::TensorProto& proto);

/// As `read_tensor`, with the bytes of `raw_data` given apart. The result may share them.
Tensor adopt_tensor(const onnx::TensorProto& proto, const Tensor& raw_data, const Folder& folder);

}  // namespace syclone::interchange
