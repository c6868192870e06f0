// Reading what a model declares of its inputs and outputs.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <set>
#include <string>

#include "ir/graph.hpp"

namespace syclone::interchange {

/// Adds a model's inputs to a graph. Axes of one name share a symbol.
class InputReader {
 public:
  explicit InputReader(ir::Graph& graph) : graph_(graph) {}

  ir::Value add(const TensorInfo& info);

 private:
  ir::Dim new_symbol(const std::string& hint);

  ir::Graph& graph_;
  std::map<std::string, ir::Dim> named_;
  std::set<std::string> identifiers_;
};

/// Sizes that the inputs decide are named by their formulas.
TensorInfo describe(const std::string& name, const ir::Type& type);

void add_output(const onnx::ValueInfoProto& declared, ir::Value value);

/// What a model declares of a value. Without a type, it is a float32 tensor of any shape.
TensorInfo read_port(const onnx::ValueInfoProto& declared);

}  // namespace syclone::interchange
