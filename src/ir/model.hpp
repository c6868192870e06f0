// A whole model: one graph where its structure is known ahead, and else an interpreter.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace syclone::interchange {
struct Source;
}

namespace syclone::ir {

/// What an interpreter needs of a device. Any number of threads may call it.
class Executor {
 public:
  /// Takes tensors on the host or the device, and gives new ones on the device.
  using Compiled = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

  virtual ~Executor() = default;

  virtual Compiled compile(const Graph& graph) = 0;

  /// A dense copy on the host.
  virtual Tensor read(const Tensor& tensor) = 0;

  /// Joins one or more tensors of one type and shape along a new first axis.
  virtual Tensor stack(std::span<const Tensor> tensors) = 0;
};

/// Runs a model whose control flow, sequences or ranks depend on its inputs, by compiling the
/// stretches between such decisions as it meets them. Any number of threads may call it.
class Interpreter {
 public:
  virtual ~Interpreter() = default;

  /// Gives all outputs. They may share memory with the feeds or the model.
  virtual std::vector<Datum> run(const Data& feeds) = 0;

  virtual void set_weight(const std::string& name, const Tensor& value) = 0;
};

struct Model {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> defaulted_inputs;  ///< Those that are initializers too.
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> weights;

  /// Takes `inputs`, and has the defaults of the others built in.
  std::optional<Graph> graph;

  /// Serves every run, but more slowly than `graph`.
  std::function<std::unique_ptr<Interpreter>(Executor&)> make_interpreter;

  /// The model as ONNX, which only `src/onnx` looks into. Any number of threads may ask for it.
  std::function<std::shared_ptr<const interchange::Source>()> source;
};

}  // namespace syclone::ir
