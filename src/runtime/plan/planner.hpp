// Turns a model and the shapes of its inputs into plans, one for each segment.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "passes/storage.hpp"
#include "runtime/plan/lowerer.hpp"
#include "runtime/plan/segments.hpp"
#include "runtime/plan/weights.hpp"

namespace syclone::runtime {

/// Of a segment's nodes. Plans that were made one after the other share the types that are equal.
using Types = std::vector<std::shared_ptr<const ir::Type>>;

/// The concrete types of the nodes, in the segments that have been planned.
struct Typing {
  ir::SymbolValues symbols;
  std::vector<std::shared_ptr<const Types>> segments;
};

/// Says that an output will feed an input in the next run. If it is that input with more joined on,
/// it gets space to grow in, so that later runs write only what is new.
struct Feedback {
  auto operator<=>(const Feedback&) const = default;

  std::size_t output;  ///< Among those that are asked for.
  std::size_t input;
  Shape capacity;  ///< The shape of the tensor at whose start the input lies, if it may grow there.
};

/// All that a segment's plan depends on, apart from the weights.
struct PlanKey {
  std::shared_ptr<const Typing> earlier;  ///< Null for the first segment.
  std::vector<Layout> imports;
  std::vector<std::vector<std::int64_t>> deciders;
  std::vector<std::size_t> outputs;  ///< For the last segment: positions among the model's.
  std::vector<Feedback> feedback{};  ///< The same.

  auto operator<=>(const PlanKey&) const = default;
};

struct Planned {
  std::shared_ptr<const Plan> plan;  ///< Its ports are the imports, then the exports or outputs.
  std::shared_ptr<const Typing> typing;  ///< Null for the last segment.
};

/// One thread at a time may call the members that are not const.
class Planner {
 public:
  /// Runs the passes.
  Planner(const ir::Graph& model, Device& device, const Settings& settings);

  [[nodiscard]] const std::vector<Segment>& segments() const { return split_.segments; }

  Planned plan(const PlanKey& key);

  void set_weight(const std::string& name, const Tensor& value) {
    weights_.replace(graph_, name, value);
    latest_ = {};
  }

 private:
  [[nodiscard]] ir::SymbolValues bind_symbols(const PlanKey& key) const;
  [[nodiscard]] ir::Type infer(ir::NodeId id, const ir::SymbolValues& symbols,
                               const ConcreteGraph& concrete);

  /// The parameter that a node is a view of, if nothing else reads either. Else null.
  [[nodiscard]] const ir::Parameter* find_sole_source(ir::NodeId id) const;
  Resident derive(ir::NodeId id, const Recipe& recipe, const Undo& undo,
                  const ConcreteGraph& concrete);

  /// The capacity for the output `id`, or an empty shape if it does not extend the input.
  [[nodiscard]] Shape choose_capacity(ir::NodeId id, const Feedback& feedback,
                                      const ConcreteGraph& concrete) const;
  Plan lower(const Segment& segment, const PlanKey& key, const ConcreteGraph& concrete,
             Journal& journal, const std::function<bool(ir::NodeId)>& is_unchanged);

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Target target_;
  std::shared_ptr<const Methods> methods_;
  ir::Graph graph_;
  std::vector<int> uses_;
  passes::Storage storage_;
  Weights weights_;
  Segmentation split_;
  ir::Operands operands_;  // Kept for its memory.

  /// What the next plan may take over, if the graph is one segment.
  struct Latest {
    std::shared_ptr<const Types> types;
    Journal journal;
  } latest_;
};

}  // namespace syclone::runtime
