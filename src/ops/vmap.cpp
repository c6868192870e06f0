// Turns a computation on one sample into one on a batch, node by node.
#include "ops/vmap.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ops/build.hpp"
#include "ops/control.hpp"

namespace syclone::ops {
namespace {

using ir::NodeId;

/// The nodes from `first` on that `outputs` depend on.
std::set<NodeId> find_ancestors(const Values& outputs, NodeId first) {
  std::set<NodeId> found;
  for (Values open = outputs; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (value.id() < first || !found.insert(value.id()).second) continue;
    for (const Value input : value.inputs()) open.push_back(input);
  }
  return found;
}

class Mapper {
 public:
  explicit Mapper(Value count) : graph_(count.graph()), count_(count) {}

  void assign(Value sample, Value batch) { batches_[sample.id()] = {batch}; }

  /// The batches of `outputs`, given those of the nodes before `first`.
  Values map(const Values& outputs, NodeId first) {
    for (const NodeId id : find_ancestors(outputs, first)) visit({graph_, id});
    Values results;
    for (const Value output : outputs) {
      const Value batch = find(output);
      results.push_back(batch ? batch : ir::repeat(output, count_));
    }
    return results;
  }

 private:
  [[nodiscard]] Value find(Value sample, std::size_t item = 0) const {
    const auto found = batches_.find(sample.id());
    return found == batches_.end() ? Value() : found->second.at(item);
  }

  void visit(Value sample) {
    const ir::Node& node = sample.node();
    require(!node.op->is_random(), node.origin,
            " draws random numbers, which all samples would share");
    if (const auto* item = node.as<ir::Item>()) {
      if (const Value batch = find(sample.input(0), item->index)) assign(sample, batch);
      return;
    }
    ir::Batching batch{sample, {}, count_};
    for (const Value operand : sample.inputs()) {
      const ir::Role role = node.op->role(batch.batches.size());
      batch.batches.push_back(role == ir::Role::shape ? Value() : find(operand));
      require(role == ir::Role::data || !batch.batches.back(), node.origin,
              " has a shape that the samples' values decide");
    }
    if (std::ranges::none_of(batch.batches, &Value::operator bool)) return;
    graph_.set_origin(node.origin);
    Values results = apply_rule(batch);
    for (auto result = results.begin(); const Value one : results_of(sample)) {
      *result = conform(*result, ir::repeat(one, count_));
      ++result;
    }
    batches_[sample.id()] = results;
  }

  Values apply_rule(const ir::Batching& batch) {
    const ir::Op& op = *batch.sample.node().op;
    if (const Value result = op.batched(batch)) return {result};
    if (op.is_control_flow()) return one_by_one(batch);
    const NodeId first = graph_.size();
    const auto* fused = batch.sample.as<ir::FusedOp>();
    const Values spelled = results_of(blaming(batch.sample.node().origin, [&] {
      return fused != nullptr ? fused->expand(batch.sample.inputs()) : op.spell(batch.sample);
    }));
    const bool is_primitive = std::ranges::any_of(find_ancestors(spelled, first), [&](NodeId id) {
      return graph_[id].as<ir::Standard>() != nullptr;
    });
    return is_primitive ? one_by_one(batch) : map(spelled, first);
  }

  [[nodiscard]] Values one_by_one(const ir::Batching& batch) const {
    LoopOperands operands{count_, {}};
    std::ranges::copy_if(batch.batches, std::back_inserter(operands.scanned),
                         &Value::operator bool);
    return loop(operands, [&](Body& body, const Values& scanned) {
      Values inner;
      for (auto next = scanned.begin(); const Value operand : batch.sample.inputs())
        inner.push_back(batch.batches[inner.size()] ? *next++ : body.capture(operand));
      return results_of(body.graph().add(batch.sample.node().op, inner));
    });
  }

  ir::Graph& graph_;
  Value count_;
  std::map<NodeId, Values> batches_;  ///< Of each result of the nodes that depend on the sample.
};

}  // namespace

Values splice_for_samples(const ir::Graph& graph, const Values& inputs,
                          const std::vector<bool>& is_batch) {
  const Value count = extent(inputs.at(std::ranges::find(is_batch, true) - is_batch.begin()), 0);
  Mapper mapper(count);
  Values samples = inputs;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_batch[index]) continue;
    // Only its shape is ever read.
    samples[index] = sum(inputs[index], {0});
    count.graph().set_origin(
        concat("the samples of input '", graph.inputs()[index].info.name, "'"));
    mapper.assign(samples[index], conform(inputs[index], ir::repeat(samples[index], count)));
  }
  const NodeId first = count.graph().size();
  return mapper.map(splice(graph, count.graph(), samples), first);
}

}  // namespace syclone::ops
