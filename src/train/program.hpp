// Graphs whose inputs, apart from the first few, are the same tensors in every run.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/device.hpp"
#include "ir/graph.hpp"
#include "runtime/settings.hpp"

namespace syclone::train {

/// Takes the open inputs. The outputs come to the host.
using Runner = std::function<std::vector<Tensor>(std::vector<Tensor>)>;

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
