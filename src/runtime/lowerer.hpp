// Walks a graph and lets its ops turn themselves into launches.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "graph/graph.hpp"
#include "passes/storage.hpp"
#include "runtime/plan.hpp"

namespace syclone::runtime {

/// A graph with all that depends on the run or the session decided.
struct ConcreteGraph {
  const ir::Graph& graph;

  /// A node's type, with sizes for all symbols.
  std::function<const ir::Type&(ir::NodeId)> type;

  /// The host tensor that a parameter holds.
  std::function<Tensor(const ir::Node&)> value;
};

class Lowerer final : private ir::Lowering {
 public:
  /// Gives a value that depends on weights alone, after a recipe.
  using WeightSource = std::function<Resident(ir::NodeId, const std::string& key, const ir::Recipe&,
                                              const ir::Undo&)>;

  /// Without `weights`, such values are computed by the plan like any other.
  Lowerer(const ConcreteGraph& graph, const passes::Storage& storage, PlanBuilder& builder,
          WeightSource weights = nullptr)
      : graph_(graph), storage_(storage), builder_(builder), weights_(std::move(weights)) {}

  /// Says where a node's value already lies.
  void provide(ir::NodeId id, const ir::View& view) { views_[id] = view; }

  /// Lowers what `roots` need, in the graph's order.
  std::vector<ir::View> lower(std::span<const ir::NodeId> roots);

 private:
  ir::Emitter& emitter() override { return builder_; }
  [[nodiscard]] const ir::Operands& operands() const override { return operands_; }
  [[nodiscard]] const ir::Type& type() const override { return graph_.type(current_); }
  [[nodiscard]] DType storage() const override { return storage_.of(graph_.graph, current_); }
  [[nodiscard]] DType factor_type() const override { return storage_.factor_type(type().dtype); }
  [[nodiscard]] bool allows_tf32() const override { return storage_.allows_tf32(); }
  ir::View input(std::size_t operand) override;
  ir::View prepared(std::size_t operand, const std::string& key, const ir::Recipe& recipe,
                    const ir::Undo& undo) override;
  [[nodiscard]] ir::OperandFacts facts(std::size_t operand) const override;
  [[nodiscard]] std::optional<ir::View> home() const override;

  [[nodiscard]] bool is_weight(ir::NodeId id) const {
    return weights_ && graph_.graph[id].is_fixed();
  }
  [[nodiscard]] bool needs_lowering(ir::NodeId id) const;

  /// Gives each concatenation its buffer ahead, and each of its parts a home in that.
  void place_parts(const std::set<ir::NodeId>& needed);

  /// The view that a concatenation's parts form, if their homes already lie side by side.
  [[nodiscard]] std::optional<ir::View> find_adjacent(ir::NodeId id, std::int64_t axis) const;

  ir::View view_of(ir::NodeId id);
  ir::View fetch(ir::NodeId id);

  const ConcreteGraph& graph_;
  const passes::Storage& storage_;
  PlanBuilder& builder_;
  WeightSource weights_;
  std::unordered_map<ir::NodeId, ir::View> views_;
  std::unordered_map<ir::NodeId, ir::View> homes_;
  std::map<std::pair<ir::NodeId, std::string>, ir::View> prepared_;
  ir::NodeId current_ = 0;
  ir::Operands operands_;
};

/// Runs what `build` launches on the calling thread, and keeps the dense view that it returns.
Tensor compute_on_host(const std::function<ir::View(PlanBuilder&)>& build);

/// Computes a node on the calling thread. For values that passes and shape rules must read.
Tensor evaluate_on_host(const ConcreteGraph& graph, ir::NodeId id);

}  // namespace syclone::runtime
