// Graphs whose inputs, apart from the first few, are the same tensors in every run.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/device.hpp"
#include "ir/graph.hpp"
#include "runtime/exec/instance.hpp"

namespace syclone::train {

/// A compiled program, which is given its open inputs.
class Runner {
 public:
  Runner() = default;
  Runner(std::shared_ptr<runtime::Instance> instance, std::vector<Tensor> bound)
      : instance_(std::move(instance)), bound_(std::move(bound)) {}

  /// The outputs come to the host.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  /// What the values within such a run take. Zero if shapes alone do not tell.
  [[nodiscard]] std::size_t arena_bytes(std::vector<Shape> shapes) const;

 private:
  std::shared_ptr<runtime::Instance> instance_;
  std::vector<Tensor> bound_;
  mutable std::vector<Tensor>
      operands_;  ///< Of the last run, as a GPU idles while they are copied.
};

class Program {
 public:
  [[nodiscard]] ir::Graph& graph() const { return *graph_; }

  /// An input that each run is given. These come first.
  ir::Value open(TensorInfo info, const ir::Dims& shape);

  /// An input that is always `tensor`. One on the host is read anew in each run.
  ir::Value bind(const Tensor& tensor);

  void add_output(ir::Value value);
  [[nodiscard]] ir::Value input(std::size_t position) const {
    return {*graph_, graph_->inputs().at(position).node};
  }

  /// Gives the outputs, which the graph then no longer has.
  ir::Values take_outputs();

  [[nodiscard]] Runner compile(Device& device, const runtime::Settings& settings) const;

 private:
  std::unique_ptr<ir::Graph> graph_ = std::make_unique<ir::Graph>();
  std::vector<Tensor> bound_;
};

}  // namespace syclone::train
