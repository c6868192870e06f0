// A model on a device. It sends each run to the engine of the model's graph if that can take it,
// and else to the executor of its program.
#pragma once

#include <memory>
#include <optional>

#include "ir/model.hpp"
#include "runtime/control/executor.hpp"
#include "runtime/exec/engine.hpp"
#include "runtime/state/steppers.hpp"

namespace syclone::runtime {

/// An output that a state keeps, and the input that it feeds.
struct Link {
  std::size_t output;  ///< Among those that are asked for.
  std::size_t input;
  bool is_fed;  ///< The call feeds the input itself.
  /// If set, it stands in for the input's feed before a run, and for the output after it.
  std::optional<Cache> cache;
  bool is_unchanged = false;  ///< A run sets it if its output only stands in for the input.
};

/// A call whose names, types and devices have been checked.
struct Request {
  const Data& feeds;
  std::vector<std::size_t> outputs;  ///< Positions among the model's.
  std::vector<bool> on_device;       ///< For each of `outputs`: else it goes to the host.
  const RunOptions& options;
  StringPool& strings;  ///< It has given the feeds' strings their codes.
  std::span<Link> links{};
};

/// Any number of threads may call it at once.
class Instance {
 public:
  Instance(const std::shared_ptr<const ir::Model>& model, Device& device, const Settings& settings);

  /// For a graph that belongs to no model, such as a step of training.
  Instance(const ir::Graph& graph, Device& device, const Settings& settings);

  /// The model's, which a request's must extend. It may be null.
  [[nodiscard]] const StringPool* strings() const { return strings_.get(); }

  std::vector<Datum> run(const Request& request);

  /// Takes the inputs in their order, unchecked, and gives all outputs on the host.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// These two are as in `Engine`.
  std::shared_ptr<const Plan> plan_for(const std::vector<Shape>& shapes);
  std::shared_ptr<const Plan> prepare(const std::vector<Shape>& shapes);

  /// `value` has the weight's type and shape.
  void set_weight(const std::string& name, const ir::StoredTensor& value);

 private:
  /// The caller's own tensor for an output, checked against it.
  [[nodiscard]] std::optional<Tensor> given_for(const Request& request, std::size_t index,
                                                DType dtype, const Shape& shape) const;
  [[nodiscard]] Tensor destination(const Request& request, std::size_t index,
                                   const Plan::Output& output, const Engine& engine) const;
  /// Nothing if no stepper serves it.
  std::optional<std::vector<Datum>> run_step(const Request& request);
  std::vector<Datum> run_whole(const Request& request);
  std::vector<Datum> run_graph(const Request& request);
  std::vector<Datum> run_program(const Request& request);

  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::shared_ptr<const StringPool> strings_;
  Device& device_;
  DeviceId id_;
  std::optional<Engine> engine_;
  control::Executor executor_;
  Steppers steppers_;
};

}  // namespace syclone::runtime
