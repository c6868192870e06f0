// Making the parts of an ONNX model.
#pragma once

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <string>
#include <vector>

#include "ir/registry.hpp"
#include "onnx/io/tensors.hpp"

namespace syclone::interchange {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

template <class List, class Predicate>
void erase_from(List& list, const Predicate& holds) {
  list.erase(std::remove_if(list.begin(), list.end(), holds), list.end());
}

/// An empty model of `ir::exported_opset`.
onnx::ModelProto make_model();

/// `name` may begin with a domain and a dot.
onnx::NodeProto make_node(const std::string& name, const std::vector<std::string>& inputs,
                          const std::vector<std::string>& outputs,
                          const ir::Attributes& attributes);

onnx::ValueInfoProto declare(const TensorInfo& info);

/// A dense host tensor's elements as a file holds them.
std::string pack_elements(const Tensor& tensor);

/// Gives `proto` the type and the elements of a dense host tensor, and leaves its name and notes.
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

/// Removes the nodes that no output depends on.
void drop_unread(onnx::GraphProto& graph);

/// Reads the external and held data of attributes and subgraphs into the nodes.
void inline_external_data(Nodes& nodes, const Store& store);

}  // namespace syclone::interchange
