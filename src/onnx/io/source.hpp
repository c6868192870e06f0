// An ONNX file, checked and put in order, from which programs are translated.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/strings.hpp"
#include "onnx/io/opaque.hpp"
#include "onnx/io/tensors.hpp"

namespace syclone::interchange {

/// Each domain's version. The default domain is "".
using Opsets = std::map<std::string, int>;

struct Source {
  /// Throws `Error` for cycles, and for unsupported operators, which it names all at once.
  /// `given` are initializers beside those of the file.
  Source(onnx::ModelProto parsed, Store store, Initializers given = {});
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  /// Null unless the model itself defines the node's operator.
  [[nodiscard]] const onnx::FunctionProto* local_function(const onnx::NodeProto& node) const;

  onnx::ModelProto model;  ///< Its nodes come after those that they read.
  Store store;
  Opsets opsets;
  Initializers initializers;  ///< Of the main graph, which no longer holds them.

  /// What else only saving needs, as a serialised graph: its values' types, and its initializers'
  /// order and notes.
  std::string notes;
  std::map<std::string, int> operators;
  bool has_complex = false;
  bool has_unchecked = false;  ///< Operators that trust their operands, also in functions.
  StringPool strings;          ///< All that its tensors and attributes hold.

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*>
      functions_;
};

std::string domain_of(const onnx::NodeProto& node);

/// The operator, after its domain and a dot unless that is the default one.
std::string operator_of(const onnx::NodeProto& node);

/// What errors call a node.
std::string origin_of(const onnx::NodeProto& node);

Opsets with_imports(Opsets opsets,
                    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);

/// Null if the node has no such attribute.
const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name);

/// Throws `Error` if the node has no such graph.
const onnx::GraphProto& subgraph(const onnx::NodeProto& node, std::string_view name);

/// The names that a node reads, also from within its graphs.
std::vector<std::string> names_read(const onnx::NodeProto& node);

Initializers read_initializers(const onnx::GraphProto& graph, const Store& store);

}  // namespace syclone::interchange
