// Translates ONNX nodes into the instructions of a block. That needs no types: those are checked
// when the instructions are traced.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/program.hpp"
#include "onnx/io/source.hpp"
#include "onnx/translate/mode.hpp"

namespace syclone::interchange {

/// What the nodes of a graph, and of the graphs within them, have in common.
struct Dialect {
  const Source& source;  ///< It must outlive the instructions, which look functions up in it.
  Opsets opsets;
  Mode mode{};
  bool names_nodes = true;  ///< Else errors name the call of the function that they are in.
};

using DialectPtr = std::shared_ptr<const Dialect>;
using Slots = std::vector<ir::Slot>;

class Translator {
 public:
  explicit Translator(DialectPtr dialect) : dialect_(std::move(dialect)) {}

  /// Gives the block its next input, which may have no name.
  void add_input(const std::string& name);

  /// The same for a value of an outer graph, whose name this graph may give to another.
  void capture(const std::string& name);

  void add_node(const onnx::NodeProto& node);
  void add_output(const std::string& name) { block_.outputs.push_back(find(name)); }

  /// Adds the initializers, the nodes and the outputs of a function's graph, or of one in a node.
  void add_contents(const onnx::GraphProto& graph);

  [[nodiscard]] ir::Block finish() && { return std::move(block_); }

 private:
  void define(const std::string& name, ir::Slot slot);
  [[nodiscard]] ir::Slot find(const std::string& name) const;

  /// Gives the slots of the node's results.
  Slots translate(const onnx::NodeProto& node, const Slots& operands, const std::string& origin);

  DialectPtr dialect_;
  ir::Block block_;
  std::unordered_map<std::string, ir::Slot> own_;
  std::unordered_map<std::string, ir::Slot> captured_;
};

/// Whether it is If, Loop, Scan, or an operator that only handles sequences or optionals.
bool is_structural(const std::string& name);

}  // namespace syclone::interchange
