// Turns a model and the shapes of its inputs into a plan.
#pragma once

#include <compare>
#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/weights.hpp"

namespace syclone::runtime {

/// All that a plan depends on, apart from the weights.
struct PlanKey {
  struct Input {
    Layout layout;
    std::vector<std::byte> contents{};  ///< Only of an input whose values decide shapes.

    auto operator<=>(const Input&) const = default;
  };

  std::vector<Input> inputs;
  std::vector<std::size_t> outputs;  ///< Positions among the model's outputs.

  auto operator<=>(const PlanKey&) const = default;
};

/// One thread at a time may call the members that are not const.
class Planner {
 public:
  /// Runs the passes.
  Planner(const ir::Graph& model, Device& device, int threads, Precision precision);

  /// Whether the values of the input at this position decide a shape.
  [[nodiscard]] bool decides_shapes(std::size_t input) const { return decides_shapes_[input]; }

  /// The plan's ports are the model's inputs, then the key's outputs.
  Plan plan(const PlanKey& key);

  void set_weight(const std::string& name, const Tensor& value) {
    weights_.replace(graph_, name, value);
  }

 private:
  [[nodiscard]] ir::SymbolValues bind_symbols(const PlanKey& key) const;
  void infer_types(const PlanKey& key, const ConcreteGraph& concrete,
                   std::vector<ir::Type>& types) const;

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Target target_;
  ir::Graph graph_;
  passes::Storage storage_;
  Weights weights_;
  std::vector<int> uses_;
  std::vector<bool> decides_shapes_;
};

}  // namespace syclone::runtime
