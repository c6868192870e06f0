// Reading ONNX's tensors.
#pragma once

#include <onnx/onnx_pb.h>

#include "onnx/io/store.hpp"

namespace syclone::interchange {

/// From this size on, a tensor is held or mapped.
inline constexpr int large_tensor_bytes = 4096;

/// Large external data stays in its file until it is asked for.
ir::StoredTensor read_stored(const onnx::TensorProto& proto, const Store& store);

/// Elements that no write to a file can change.
Tensor owned(const ir::StoredTensor& stored);

inline Tensor read_tensor(const onnx::TensorProto& proto, const Store& store) {
  return owned(read_stored(proto, store));
}

Tensor read_sparse_tensor(const onnx::SparseTensorProto& proto, const Store& store);

/// A tensor's name and notes.
onnx::TensorProto without_data(const onnx::TensorProto& proto);

/// As `read_stored`, with the bytes of `raw_data` given apart. The result may share them.
ir::StoredTensor adopt_tensor(const onnx::TensorProto& proto, const Tensor& raw_data);

}  // namespace syclone::interchange
