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

/// Of a segment's nodes.
using Types = std::vector<ir::Type>;

/// The concrete types of the nodes, in the segments that have been planned.
struct Typing {
  ir::SymbolValues symbols;
  std::vector<std::shared_ptr<const Types>> segments;
};

/// All that a segment's plan depends on, apart from the weights.
struct PlanKey {
  std::shared_ptr<const Typing> earlier;  ///< Null for the first segment.
  std::vector<Layout> imports;
  std::vector<std::vector<std::int64_t>> deciders;
  std::vector<std::size_t> outputs;  ///< For the last segment: positions among the model's.

  auto operator<=>(const PlanKey&) const = default;
};

struct Planned {
  std::shared_ptr<const Plan> plan;  ///< Its ports are the imports, then the exports or outputs.
  std::shared_ptr<const Typing> typing;  ///< Null for the last segment.
};

/// One thread at a time may call the members that are not const.
class Planner {
 public:
  /// Runs the passes. `effects` are the outputs whose ops write to inputs: every plan computes
  /// them.
  Planner(const ir::Graph& model, Device& device, const Settings& settings,
          std::vector<std::size_t> effects);

  [[nodiscard]] const std::vector<Segment>& segments() const { return split_.segments; }

  Planned plan(const PlanKey& key);

  void check_files() const { weights_.check_files(); }

  void set_weight(const std::string& name, const ir::StoredTensor& value) {
    weights_.replace(graph_, name, value);
    uploads_.clear();
  }

 private:
  [[nodiscard]] ir::SymbolValues bind_symbols(const PlanKey& key) const;
  [[nodiscard]] ir::Type infer(ir::NodeId id, const ir::SymbolValues& symbols,
                               const ConcreteGraph& concrete);

  /// The parameter that a node is a view of, if nothing else reads either. Else null.
  [[nodiscard]] const ir::Parameter* find_sole_source(ir::NodeId id) const;
  /// What `derive` gives. If the node only views a parameter, all planners that hold that share it.
  Resident derive_once(ir::NodeId id, const std::string& key, const Recipe& recipe,
                       const Undo& undo, const ConcreteGraph& concrete);
  Resident derive(ir::NodeId id, const Recipe& recipe, const Undo& undo,
                  const ConcreteGraph& concrete);

  /// A parameter on the device, in one copy for all the views of it that are in use.
  Resident upload(ir::NodeId parameter, const ConcreteGraph& concrete);
  Plan lower(const Segment& segment, const PlanKey& key, const ConcreteGraph& concrete);

  Device& device_;
  std::unique_ptr<Queue> queue_;
  Target target_;
  std::string setup_;  ///< All beside its key that a recipe may depend on.
  std::shared_ptr<const Methods> methods_;
  ir::Graph graph_;
  std::vector<int> uses_;
  passes::Storage storage_;
  Weights weights_;
  Segmentation split_;
  ir::Operands operands_;  // Kept for its memory.

  std::vector<std::size_t> effects_;
  std::map<ir::NodeId, std::weak_ptr<void>> uploads_;
};

}  // namespace syclone::runtime
