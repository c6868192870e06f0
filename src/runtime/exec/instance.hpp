// A model on a device. It sends each run to the model's graph or to its interpreter.
#pragma once

#include <memory>
#include <optional>

#include "ir/model.hpp"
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
class Instance final : private ir::Executor {
 public:
  Instance(const ir::Model& model, Device& device, const Settings& settings);

  std::vector<Datum> run(const Request& request);

  /// See `Engine::prepare`.
  std::shared_ptr<const Plan> prepare(const std::vector<Shape>& shapes);

  /// Takes a copy of `value`, which has the weight's type and shape.
  void set_weight(const std::string& name, const Tensor& value);

 private:
  Compiled compile(const ir::Graph& graph) override;
  Tensor read(const Tensor& tensor) override;
  Tensor stack(std::span<const Tensor> tensors) override;

  /// The caller's own tensor for an output, checked against it.
  [[nodiscard]] std::optional<Tensor> given_for(const Request& request, std::size_t index,
                                                DType dtype, const Shape& shape) const;
  std::vector<Datum> run_graph(const Request& request);
  std::vector<Datum> interpret(const Request& request);

  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  Device& device_;
  DeviceId id_;
  Settings settings_;
  std::optional<Engine> engine_;
  std::unique_ptr<ir::Interpreter> interpreter_;
};

}  // namespace syclone::runtime
