// Walks a graph and lets its ops turn themselves into launches.
#pragma once

#include <functional>
#include <map>
#include <memory_resource>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/graph.hpp"
#include "passes/storage.hpp"
#include "runtime/plan/plan.hpp"

namespace syclone::runtime {

/// A graph with all that depends on the run or the session decided.
struct ConcreteGraph {
  const ir::Graph& graph;

  /// A node's type, with sizes for all symbols.
  std::function<const ir::Type&(ir::NodeId)> type;

  /// The host tensor that a parameter holds.
  std::function<Tensor(const ir::Node&)> value;
};

class Weights;

class Lowerer final : private Lowering {
 public:
  /// Gives a value that depends on weights alone, after a recipe.
  using WeightSource =
      std::function<Resident(ir::NodeId, const std::string& key, const Recipe&, const Undo&)>;

  /// Without `weights`, such values are computed by the plan like any other.
  Lowerer(const ConcreteGraph& graph, const passes::Storage& storage, PlanBuilder& builder,
          WeightSource weights = nullptr, Weights* values = nullptr)
      : graph_(graph),
        storage_(storage),
        builder_(builder),
        weights_(std::move(weights)),
        values_(values) {}

  /// Says where a node's value already lies.
  void provide(ir::NodeId id, const View& view) { views_[id] = view; }

  /// Lowers what `roots` need, in the graph's order.
  std::vector<View> lower(std::span<const ir::NodeId> roots);

 private:
  Emitter& emitter() override { return builder_; }
  [[nodiscard]] const ir::Operands& operands() const override { return operands_; }
  [[nodiscard]] const ir::Type& type() const override { return graph_.type(current_); }
  [[nodiscard]] DType storage() const override { return storage_.of(graph_.graph, current_); }
  [[nodiscard]] DType factor_type() const override { return storage_.factor_type(type().dtype); }
  [[nodiscard]] bool allows_tf32() const override { return storage_.allows_tf32(); }
  View input(std::size_t operand) override;
  [[nodiscard]] std::optional<View> unmerged(std::size_t operand) const override;
  View prepared(std::size_t operand, const std::string& key, const Recipe& recipe,
                const Undo& undo) override;
  View prepared_matrix(std::size_t operand, const std::string& key, const Recipe& recipe) override;
  const sparse::Matrix* pruned(std::size_t operand, bool transposed) override;
  std::optional<DType> exact_half(std::size_t operand) override;
  [[nodiscard]] OperandFacts facts(std::size_t operand) const override;
  [[nodiscard]] std::optional<View> destination() const override;
  [[nodiscard]] std::optional<View> item_destination(std::size_t index) const override;
  [[nodiscard]] bool is_output() const override {
    return std::ranges::count(roots_, current_) != 0;
  }
  [[nodiscard]] bool needs_item(std::size_t index) const override {
    return needed_items_.contains({current_, index});
  }
  void give_item(std::size_t index, const View& view) override;
  View item(std::size_t index) override;

  [[nodiscard]] bool is_weight(ir::NodeId id) const {
    return weights_ && graph_.graph[id].is_fixed();
  }
  [[nodiscard]] bool needs_lowering(ir::NodeId id) const;

  /// Gives each concatenation its buffer ahead, and each of its parts a destination in that.
  void place_parts(const std::vector<ir::NodeId>& needed);

  /// A buffer for a concatenation. If only a transpose reads that, it lies in the order of that.
  View allocate_whole(ir::NodeId id, const std::vector<ir::NodeId>& sole_users);

  /// Hands a view's destination on to the op beneath it, if that can write with any strides.
  void place_beneath_views(ir::NodeId id, const std::vector<ir::NodeId>& sole_users);

  /// The view that a concatenation's parts form, if their destinations already lie side by side.
  [[nodiscard]] std::optional<View> find_adjacent(ir::NodeId id, std::int64_t axis) const;

  [[nodiscard]] std::vector<ir::NodeId> find_needed(std::span<const ir::NodeId> roots);

  /// Lowers a reshape, or a transpose of an unmerged value, and puts off any copy until an op asks
  /// for the result. False for other nodes.
  bool follow_unmerged(const ir::Node& node);

  /// Whether the host computes it, for the device's lack of float64.
  [[nodiscard]] bool is_for_host(ir::NodeId id) const;
  [[nodiscard]] std::vector<ir::NodeId> host_inputs(ir::NodeId id) const;
  View lower_for_host();

  void lower_node(ir::NodeId id);
  View prepare(ir::NodeId id, const std::string& key, const Recipe& recipe, const Undo& undo);
  View view_of(ir::NodeId id);
  View fetch(ir::NodeId id);

  const ConcreteGraph& graph_;
  const passes::Storage& storage_;
  PlanBuilder& builder_;
  std::vector<ir::NodeId> roots_;
  WeightSource weights_;
  Weights* values_;  ///< What is known of the weights' values.
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<ir::NodeId, View> views_{&memory_};
  std::pmr::unordered_map<ir::NodeId, View> unmerged_{&memory_};
  std::pmr::unordered_map<ir::NodeId, View> destinations_{&memory_};
  std::pmr::map<std::pair<ir::NodeId, std::string>, View> prepared_{&memory_};
  std::map<std::pair<ir::NodeId, std::size_t>, ir::NodeId> needed_items_;
  std::set<ir::NodeId> placed_;  ///< Views whose destinations their operands fill.
  ir::NodeId current_ = 0;
  ir::Operands operands_;
};

/// Runs what `build` launches on the calling thread, and keeps the dense view that it returns.
Tensor compute_on_host(const std::function<View(PlanBuilder&)>& build);

/// Computes a node on the calling thread. For values that passes and shape rules must read.
Tensor evaluate_on_host(const ConcreteGraph& graph, ir::NodeId id);

/// The same for a value that depends on constants alone.
Tensor evaluate_constant(ir::Value value);

}  // namespace syclone::runtime
