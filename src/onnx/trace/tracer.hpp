// Turns ONNX nodes into a graph of primitive ops. Functions, sequences, and branches whose
// condition is known leave no trace. For what only a run can tell, it throws `Undecided`.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "ir/registry.hpp"
#include "onnx/trace/containers.hpp"
#include "onnx/io/source.hpp"

namespace syclone::ops {
class Body;
}

namespace syclone::interchange {

using Traced = Holder<ir::Value>;

inline constexpr int max_call_depth = 64;

/// The names that the nodes of one graph can see.
struct Scope {
  void define(const std::string& name, Traced value);
  Traced find(const std::string& name);

  Opsets opsets;
  int depth = 0;
  std::function<Traced(const std::string&)> outer{};  ///< Finds what is not defined here.
  std::unordered_map<std::string, Traced> values{};
};

/// A function as one call means it, with the call's attributes put in.
struct Body {
  onnx::GraphProto graph;
  Opsets opsets;
};

/// A weight that a batch norm reads as a running statistic, and its next value if it has one.
using StatisticVisitor = std::function<void(const std::string& name, ir::Value next)>;

struct TraceOptions {
  bool keeps_control_flow = false;         ///< As ops that hold graphs.
  std::optional<bool> batch_statistics{};  ///< Overrides the mode of each batch norm.
  bool drops_out = true;                   ///< Else dropout is off, whatever the model says.
  StatisticVisitor visit_statistic{};
};

class Tracer {
 public:
  Tracer(ir::Graph& graph, const Source& source, TraceOptions options = {})
      : graph_(graph), source_(source), options_(std::move(options)) {}

  /// Traces a node, and defines its outputs.
  void add_node(const onnx::NodeProto& node, Scope& scope);

  /// Nothing unless the node's operator is defined by a function.
  std::optional<Body> body_of(const onnx::NodeProto& node, Scope& scope) const;

 private:
  std::vector<Traced> apply(const onnx::NodeProto& node, Scope& scope);
  std::vector<Traced> define(const ir::Definition& definition, const onnx::NodeProto& node,
                             std::vector<Traced> inputs, const Scope& scope);
  std::vector<Traced> inline_graph(const onnx::GraphProto& graph, std::vector<Traced> inputs,
                                   Scope scope);
  [[nodiscard]] ir::Attribute read(const onnx::AttributeProto& attribute) const;

  /// Calls `definition` in the mode that the options ask for.
  ir::Values define_in_mode(const ir::Definition& definition, const std::string& name,
                            ir::Call& call) const;

  std::vector<Traced> trace_control_flow(const onnx::NodeProto& node,
                                         const std::vector<Traced>& given, Scope& scope);
  ir::Values trace_body(const onnx::GraphProto& graph, ops::Body& body, const ir::Values& arguments,
                        Scope& scope);
  ir::Values trace_loop(const onnx::NodeProto& node, ir::Values inputs, Scope& scope);
  ir::Values trace_scan(const onnx::NodeProto& node, const ir::Values& inputs, Scope& scope);

  ir::Graph& graph_;
  const Source& source_;
  TraceOptions options_;
  int node_count_ = 0;
};

[[noreturn]] void fail_undefined(const std::string& name);

}  // namespace syclone::interchange
