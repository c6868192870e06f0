// A whole model: its ports, and its computation as a graph or as a program.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/strings.hpp"
#include "ir/graph.hpp"

namespace syclone::interchange {
struct Source;
}

namespace syclone::ir {

struct Program;

struct Model {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> defaulted_inputs;  ///< Those that are initializers too.
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> weights;

  /// What gives its constant strings their codes. It may be null.
  std::shared_ptr<const StringPool> strings;

  /// Of each output that is a sequence of maps. The model computes only the matrix of their values.
  Tensors keys;

  /// Takes `inputs`, and has the defaults of the others built in. A file has none if its structure
  /// depends on a run. One that a transform made may hold branches and loops.
  std::optional<Graph> graph;

  /// Gives the program, which can serve any run. It is valid as long as this function lives.
  std::function<std::shared_ptr<const Program>()> program;

  /// The model as ONNX, which only `src/onnx` looks into. Any number of threads may ask for it.
  std::function<std::shared_ptr<const interchange::Source>()> source;
};

}  // namespace syclone::ir
