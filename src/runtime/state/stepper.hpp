// Runs a graph whose caches grow from run to run, with one plan for all their lengths.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "passes/capacity.hpp"
#include "runtime/exec/engine.hpp"

namespace syclone::runtime {

/// A tensor on the device that has capacity to grow along one axis.
struct Cache {
  /// What it holds, as it is stored.
  [[nodiscard]] Tensor view() const;
  /// A dense copy of that, in the model's type.
  [[nodiscard]] Tensor value() const;

  Tensor buffer;
  std::int64_t axis = 0;
  std::int64_t length = 0;
  DType dtype = DType::float32;  ///< The model's.
};

/// A graph's inputs, in its order.
struct StepInputs {
  [[nodiscard]] Shape shape(std::size_t input) const;

  std::vector<Tensor> tensors;
  /// By the inputs' positions. They stand in for those tensors.
  std::map<std::size_t, Cache> caches{};
  std::int64_t least_capacity = 0;
};

/// The sizes that `inputs` give to those of `shapes` that are symbols.
ir::SymbolValues bind_symbols(const std::vector<ir::Dims>& shapes, const StepInputs& inputs);
std::vector<ir::Dims> input_shapes_of(const ir::Graph& graph);

/// Any number of threads may call it at once, each with inputs of its own.
class Stepper {
 public:
  /// Null if the graph cannot be padded so as to serve `sample`.
  static std::shared_ptr<Stepper> padded(const ir::Graph& graph,
                                         const std::vector<passes::CachePort>& caches,
                                         const passes::Ties& ties, const StepInputs& sample,
                                         Device& device, const Settings& settings);
  /// Takes any inputs, keeps no caches, and plans each shape on its own.
  static std::shared_ptr<Stepper> plain(const ir::Graph& graph, Device& device,
                                        const Settings& settings);

  [[nodiscard]] bool is_padded() const { return !caches_.empty(); }
  [[nodiscard]] bool keeps(const passes::Feedback& link) const;
  [[nodiscard]] bool fits(const StepInputs& inputs) const;

  /// Takes inputs that fit. Each of its caches is then in `inputs.caches`, and holds its output.
  std::vector<Tensor> run(StepInputs& inputs, const std::vector<std::size_t>& outputs,
                          const Engine::Destination& destination, Ordering ordering);

  [[nodiscard]] Engine& engine() { return engine_; }

 private:
  struct Sizes {
    ir::SymbolValues actual;
    ir::SymbolValues padded;
  };

  Stepper(passes::PaddedGraph padded, std::vector<passes::CachePort> caches, passes::Ties ties,
          Device& device, const Settings& settings);

  [[nodiscard]] Sizes measure(const StepInputs& inputs) const;
  [[nodiscard]] std::int64_t choose_capacity(const StepInputs& inputs,
                                             const ir::SymbolValues& actual) const;
  [[nodiscard]] const ir::Type& input_type(std::size_t input) const;
  /// Brings the caches into buffers of the right capacity, and gives the padded graph's inputs.
  std::vector<Tensor> pad(StepInputs& inputs, const Sizes& sizes,
                          std::optional<Stream> stream) const;

  passes::PaddedGraph padded_;
  std::vector<passes::CachePort> caches_;
  passes::Ties ties_;
  Device& device_;
  Engine engine_;
};

}  // namespace syclone::runtime
