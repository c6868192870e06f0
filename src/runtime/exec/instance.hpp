// A model on a device. It sends each run to the engine of the model's graph if that can take it,
// and else to the executor of its program.
#pragma once

#include <memory>
#include <optional>

#include "ir/model.hpp"
#include "runtime/control/executor.hpp"
#include "runtime/exec/engine.hpp"

namespace syclone::runtime {

/// A call whose names, types and devices have been checked.
struct Request {
  const Data& feeds;
  std::vector<std::size_t> outputs;  ///< Positions among the model's.
  std::vector<bool> on_device;       ///< For each of `outputs`: else it goes to the host.
  const RunOptions& options;
  std::span<Link> links{};
};

/// Any number of threads may call it at once.
class Instance {
 public:
  Instance(const ir::Model& model, Device& device, const Settings& settings);

  /// For a graph that belongs to no model, such as a step of training.
  Instance(const ir::Graph& graph, Device& device, const Settings& settings);

  std::vector<Datum> run(const Request& request);

  /// Takes the inputs in their order, unchecked, and gives all outputs on the host.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// See `Engine::prepare`.
  std::shared_ptr<const Plan> prepare(const std::vector<Shape>& shapes);

  /// Takes a copy of `value`, which has the weight's type and shape.
  void set_weight(const std::string& name, const Tensor& value);

 private:
  /// The caller's own tensor for an output, checked against it.
  [[nodiscard]] std::optional<Tensor> given_for(const Request& request, std::size_t index,
                                                DType dtype, const Shape& shape) const;
  std::vector<Datum> run_graph(const Request& request);
  std::vector<Datum> run_program(const Request& request);

  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Device& device_;
  DeviceId id_;
  std::optional<Engine> engine_;
  control::Executor executor_;
};

}  // namespace syclone::runtime
