#include "train/rewrites/decoder.hpp"

#include "generate/ports.hpp"
#include "ir/ports.hpp"
#include "ops/build.hpp"

namespace syclone::train {
namespace {

using generate::Role;

/// The first open size is the batch's. A cache has no length yet, and any other state is zeros.
ir::Value empty_state(ir::Graph& graph, const TensorInfo& state, const ir::Dim& batch) {
  ir::Dims shape;
  for (const auto& size : state.shape) {
    const auto* fixed = std::get_if<std::int64_t>(&size);
    shape.push_back(fixed != nullptr ? ir::Dim(*fixed) : shape.empty() ? batch : ir::Dim(0));
  }
  return ops::expand(graph.scalar(0, state.dtype), graph.sizes(shape));
}

ir::Values make_first_step(ir::Graph& graph, const std::vector<TensorInfo>& inputs,
                           const std::vector<Role>& roles) {
  const TensorInfo& ids = inputs[std::ranges::find(roles, Role::ids) - roles.begin()];
  require(ids.shape.size() == 2, "input '", ids.name, "' needs the axes batch and token");
  ir::InputShapes shapes;
  const ir::Dims tokens = shapes.of(ids);
  ir::Values values;
  for (TensorInfo input : inputs) {
    graph.set_origin(concat("input '", input.name, "'"));
    const Role role = roles[values.size()];
    const std::int64_t rank = std::ssize(input.shape);
    if (role == Role::state) {
      values.push_back(empty_state(graph, input, tokens[0]));
    } else if (role == Role::use_cache || role == Role::logit_count) {  // No count means all.
      values.push_back(ops::raise_rank(graph.scalar(0, input.dtype), rank));
    } else if (role == Role::cache_positions) {
      values.push_back(ops::cast(ops::iota(graph.sizes({tokens[1]})), input.dtype));
    } else if (role != Role::context && rank == 2) {
      input.shape = ids.shape;
      values.push_back(graph.add_input(input, tokens));
    } else {
      values.push_back(graph.add_input(input, shapes.of(input)));
    }
  }
  return values;
}

}  // namespace

interchange::InputMaker without_cache(const ir::Model& model) {
  if (!generate::Ports::fit(model)) return nullptr;
  return [inputs = model.inputs, roles = generate::Ports(model).roles](ir::Graph& graph) {
    return make_first_step(graph, inputs, roles);
  };
}

}  // namespace syclone::train
