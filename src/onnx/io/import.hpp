#pragma once

#include <memory>
#include <set>
#include <string>

#include "ir/model.hpp"
#include "onnx/trace/tracer.hpp"

namespace syclone::interchange {

ir::Model import_model(const std::shared_ptr<const Source>& source);

/// The model of a graph that has no file. It is written as ONNX only if something needs that.
ir::Model adopt_graph(ir::Graph graph);

struct TracedModel {
  ir::Graph graph;

  /// The weights that batch norms keep their statistics in.
  std::set<std::string> statistics;

  /// The next values of those that this graph moves on.
  std::map<std::string, ir::NodeId> updates;
};

/// Traces a whole model with its control flow, and with `more_weights` as parameters too. Throws
/// `Error`, with the node's name, if its structure depends on a run in another way.
TracedModel trace_model(const Source& source, TraceOptions options,
                        const std::set<std::string>& more_weights = {});

}  // namespace syclone::interchange
