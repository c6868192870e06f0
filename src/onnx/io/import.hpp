// Reading ONNX models into the IR. This header does not include protobuf.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/model.hpp"
#include "onnx/io/opaque.hpp"
#include "onnx/translate/mode.hpp"

namespace syclone::interchange {

/// Reads a file, and its external data from the same folder.
std::shared_ptr<const Source> read_source(const std::filesystem::path& path);

/// Reads a serialised model that holds all its data, apart from the initializers `given`.
std::shared_ptr<const Source> parse_source(std::span<const std::byte> bytes, Initializers given);

/// The files of all external data that a model refers to, in order and each once.
std::vector<std::string> list_external_files(const std::filesystem::path& path);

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

/// Adds inputs to a graph, and gives a value for each of the model's.
using InputMaker = std::function<ir::Values(ir::Graph&)>;

/// Traces a whole model with its control flow, and with `more_weights` as parameters too. Throws
/// `Error`, with the node's name, if its structure depends on a run in another way.
TracedModel trace_model(const Source& source, Mode mode,
                        const std::set<std::string>& more_weights = {},
                        const InputMaker& make_inputs = {});

}  // namespace syclone::interchange
