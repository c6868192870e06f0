// Making one model of another, with all that training and saving read of it.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "onnx/io/nodes.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {

/// A model that is being changed. It shares the weights of its source.
struct Edit {
  explicit Edit(const Source& source);

  [[nodiscard]] onnx::GraphProto& graph() { return *model.mutable_graph(); }

  /// Adds an initializer that training will know as a parameter.
  void add_parameter(const std::string& name, const ir::StoredTensor& value);

  /// An empty value removes the entry.
  void set_metadata(const std::string& key, const std::string& value);

  /// Of all values, also those within subgraphs.
  [[nodiscard]] std::set<std::string> names();
  void rename(const std::map<std::string, std::string>& new_names);

  /// Drops the initializers that nothing reads, and the notes on values that are gone.
  [[nodiscard]] std::shared_ptr<const Source> finish() &&;

  onnx::ModelProto model;
  onnx::GraphProto notes;
  Initializers initializers;
  Store store;
};

/// Visits a graph, and then those within its nodes.
void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visit);

/// The names that a graph's nodes and outputs read.
std::set<std::string> names_read(const onnx::GraphProto& graph);

/// Adds `name` to `taken`, with a number at its end if it is there already, and gives it.
std::string claim_name(std::set<std::string>& taken, const std::string& name);

}  // namespace syclone::interchange
