#include "train/objective.hpp"

#include <algorithm>

#include "ops/build.hpp"
#include "ops/elementwise/random.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "runtime/plan/lowerer.hpp"
#include "train/rewrites/siblings.hpp"

namespace syclone::train {
namespace {

using ir::Value;
using ir::Values;

Value count_samples(ir::Graph& graph, const Values& inputs,
                    const std::vector<std::optional<std::int64_t>>& axes) {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (const auto axis = axes[index]) return ops::as_scalar(ops::extent(inputs[index], *axis));
  }
  return graph.scalar(1, DType::int64);
}

/// Makes the weights inputs, and has random operators draw by the input `tick`.
ir::Graph substitute(const ir::Graph& graph, const Objective::Setting& setting, std::size_t tick) {
  struct Place {
    std::size_t variable;
    bool is_transposed;
  };
  std::map<std::string_view, Place> places;
  for (std::size_t index = 0; const Variable& variable : setting.variables) {
    for (const auto& [name, is_transposed] : variable.copies)
      places.emplace(name, Place{index, is_transposed});
    places.emplace(variable.name, Place{index++, false});
  }
  std::uint64_t streams = 0;
  return passes::rewrite(graph, [&](const passes::Site& site) -> Value {
    const auto input = [&](std::size_t position) {
      return site.image(graph.inputs()[position].node);
    };
    if (site.node().op->is_random()) return ops::redraw(site.keep(), streams++, input(tick));
    const auto* parameter = site.node().as<ir::Parameter>();
    if (parameter == nullptr) return {};
    if (const auto held = setting.held.find(parameter->name); held != setting.held.end()) {
      return input(tick).graph().add(
          std::make_shared<ir::Parameter>(held->first, ir::StoredTensor(held->second)));
    }
    const auto found = places.find(parameter->name);
    if (found == places.end()) return {};
    const auto [index, is_transposed] = found->second;
    const Variable& variable = setting.variables[index];
    const Value weight = ops::transpose(ops::cast(input(tick + 1 + index), site.node().type.dtype),
                                        inverse_permutation(variable.order));
    return is_transposed ? ops::swap_last(weight) : weight;
  });
}

}  // namespace

Objective::Objective(const interchange::TracedModel& model, const Setting& setting,
                     const Loss::Labelling& labelling) {
  ir::Graph& graph = program.graph();
  Values inputs;
  for (const ir::Port& input : model.graph.inputs())
    inputs.push_back(program.open(input.info, model.graph[input.node].type.shape));
  Value labels;
  if (labelling.rank >= 0) {
    ir::Dims shape;
    while (std::ssize(shape) < labelling.rank)
      shape.push_back(ir::Dim::symbol(concat("labels#", shape.size())));
    labels = program.open({"", labelling.dtype, {}}, shape);
  }
  const std::size_t tick = graph.inputs().size();
  program.bind(setting.tick);

  ir::Graph with_statistics = model.graph;
  std::vector<std::size_t> moved;
  for (const Variable& variable : setting.variables) {
    program.bind(variable.value);
    if (const auto next = model.updates.find(variable.name); next != model.updates.end()) {
      moved.push_back(is_statistic_.size());
      with_statistics.add_output({}, {with_statistics, next->second});
    }
    is_statistic_.push_back(variable.is_statistic);
    expanded_axes_.push_back(variable.expanded_axes);
  }
  const Values outputs = splice(with_statistics, graph, inputs);
  const auto [loss, count, correct] =
      setting.loss.build(outputs[setting.loss.output()], labels, labelling,
                         count_samples(graph, inputs, setting.batch_axes), setting.chunks);
  for (const Value measure : {loss, count, correct}) program.add_output(measure);
  for (const Value next : std::span(outputs).last(moved.size())) program.add_output(next);

  // The passes see weights as such, which keeps them from leading the layout.
  graph = passes::prepare_to_differentiate(graph, runtime::evaluate_constant);
  if (setting.merges_siblings) {
    std::set<std::string> trained;
    for (const Variable& variable : setting.variables) trained.insert(variable.name);
    graph = merge_trained_siblings(graph, trained);
  }
  graph = passes::sink_transposes(substitute(graph, setting, tick));
  measures_ = program.take_outputs();
  next_statistics_.resize(setting.variables.size());
  for (auto next = measures_.end() - std::ssize(moved); const std::size_t index : moved)
    next_statistics_[index] = *next++;
  while (variables.size() < setting.variables.size())
    variables.push_back(program.input(tick + 1 + variables.size()));
}

Values Objective::differentiate() const {
  const Value loss = measures_[reported_loss];
  Values sources;
  for (std::size_t index = 0; index < variables.size(); ++index) {
    if (!is_statistic_[index]) sources.push_back(variables[index]);
  }
  const Values found = pull_back({loss}, {ops::like(loss, 1)}, sources);
  if (std::ranges::count(found, Value()) == std::ssize(found)) {
    for (const Value source : sources) {
      if (const Value cut = find_break(loss, source))
        fail(cut.node().origin, " cannot be differentiated");
    }
    fail("the loss depends on no weight that can be trained");
  }
  Values all = next_statistics_;
  for (std::size_t index = 0, next = 0; index < all.size(); ++index) {
    if (is_statistic_[index]) continue;
    const Value gradient = all[index] = found[next++];
    // Copies of one parameter stay equal if each gets the gradient of all.
    if (const Axes& axes = expanded_axes_[index]; gradient && !axes.empty())
      all[index] = ops::expand(ops::reduce(Fn::add, gradient, axes), ops::shape_of(gradient));
  }
  return all;
}

Value Objective::report(bool with_accuracy) const {
  program.graph().set_origin(std::string(labels_origin));
  return ops::stack(
      {measures_.begin(), measures_.begin() + reported_correct + (with_accuracy ? 1 : 0)}, 0);
}

}  // namespace syclone::train
