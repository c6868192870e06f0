// Turns a computation on one sample into one on a batch, node by node.
#include "ops/vmap.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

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

/// For each node, whether it depends on the values of the inputs that `is_batch` marks.
std::vector<bool> find_varying(const ir::Graph& graph, const std::vector<bool>& is_batch) {
  std::vector<bool> varies(graph.size());
  for (std::size_t index = 0; index < is_batch.size(); ++index)
    varies[graph.inputs()[index].node] = is_batch[index];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (std::size_t index = 0; const NodeId input : graph[id].inputs) {
      if (graph[id].op->role(index++) != ir::Role::shape && varies[input]) varies[id] = true;
    }
  }
  return varies;
}

/// Marks the carried values that come to differ between samples. False if the samples' steps can
/// differ in number or in shape.
bool spread_through_steps(const Loop& op, std::vector<bool>& is_batch) {
  const ir::Graph& body = *op.body;
  std::vector<bool> varies;
  for (std::vector<bool> earlier; std::exchange(earlier, is_batch) != is_batch;) {
    varies = find_varying(body, is_batch);
    for (std::size_t index = 0; index < op.carried; ++index)
      is_batch[index] = is_batch[index] || varies[body.outputs()[index].node];
  }
  for (NodeId id = 0; id < body.size(); ++id) {
    for (std::size_t index = 0; const NodeId input : body[id].inputs) {
      if (body[id].op->role(index++) == ir::Role::integers && varies[input]) return false;
    }
  }
  return !(op.stops_early && is_batch[0]);
}

/// A graph's outputs, for one sample and for all.
struct Spliced {
  Values samples;
  Values batches;
};

Spliced splice_both(const ir::Graph& graph, const Values& inputs,
                    const std::vector<bool>& is_batch);

/// One loop whose steps take all samples. Empty if they cannot share their steps.
Values loop_together(const Loop& op, const ir::Batching& batch) {
  std::vector<bool> is_batch;
  std::transform(batch.batches.begin() + 1, batch.batches.end(), std::back_inserter(is_batch),
                 std::mem_fn(&Value::operator bool));
  if (!spread_through_steps(op, is_batch)) return {};
  LoopOperands operands{.count = batch.operand(0), .stops_early = op.stops_early};
  Values captured;
  for (std::size_t index = 0; index < is_batch.size(); ++index) {
    const Value operand = is_batch[index] ? batch.stacked(index + 1) : batch.operand(index + 1);
    if (index < op.carried) {
      operands.carried.push_back(operand);
    } else if (index < op.carried + op.scanned) {
      operands.scanned.push_back(is_batch[index] ? move_axis(operand, 0, 1) : operand);
    } else {
      captured.push_back(operand);
    }
  }
  Values results = loop(operands, [&](Body& body, Values inputs) {
    for (const Value outer : captured) inputs.push_back(body.capture(outer));
    auto [samples, batches] = splice_both(*op.body, inputs, is_batch);
    for (std::size_t index = 0; index < op.carried; ++index) {
      if (!is_batch[index]) batches[index] = samples[index];
    }
    return batches;
  });
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (index >= op.carried) {
      results[index] = move_axis(results[index], 0, 1);
    } else if (!is_batch[index]) {
      results[index] = ir::repeat(results[index], batch.count);
    }
  }
  return results;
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
    if (const Value result = op.batched(batch)) return results_of(result);
    if (const auto* repeated = batch.sample.as<Loop>()) {
      if (Values results = loop_together(*repeated, batch); !results.empty()) return results;
    }
    if (op.is_control_flow()) return one_by_one(batch);
    const NodeId first = graph_.size();
    const auto* fused = batch.sample.as<ir::FusedOp>();
    const Values decomposed = results_of(blaming(batch.sample.node().origin, [&] {
      return fused != nullptr ? fused->expand(batch.sample.inputs()) : op.decompose(batch.sample);
    }));
    const bool is_primitive =
        std::ranges::any_of(find_ancestors(decomposed, first),
                            [&](NodeId id) { return graph_[id].as<ir::Standard>() != nullptr; });
    return is_primitive ? one_by_one(batch) : map(decomposed, first);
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

Spliced splice_both(const ir::Graph& graph, const Values& inputs,
                    const std::vector<bool>& is_batch) {
  const Value count = extent(inputs.at(std::ranges::find(is_batch, true) - is_batch.begin()), 0);
  Mapper mapper(count);
  Values samples = inputs;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_batch[index]) continue;
    // The first sample, or zeros if there is none. It is computed on only for a shape that the
    // inputs' shapes do not tell.
    samples[index] =
        gather(pad_axis(inputs[index], 0, 0, 1), as_scalar(count.graph().integers({0})), 0);
    count.graph().set_origin(
        concat("the samples of input '", graph.inputs()[index].info.name, "'"));
    mapper.assign(samples[index], conform(inputs[index], ir::repeat(samples[index], count)));
  }
  const NodeId first = count.graph().size();
  const Values outputs = splice(graph, count.graph(), samples);
  return {outputs, mapper.map(outputs, first)};
}

}  // namespace

Values splice_for_samples(const ir::Graph& graph, const Values& inputs,
                          const std::vector<bool>& is_batch) {
  return splice_both(graph, inputs, is_batch).batches;
}

}  // namespace syclone::ops
