#include "ir/graph.hpp"

#include <algorithm>
#include <atomic>

#include "core/error.hpp"
#include "core/scalar.hpp"

namespace syclone::ir {

constexpr NodeId max_nodes = 4'000'000;

Type type_of(const Tensor& tensor) {
  Type type{tensor.dtype(), to_dims(tensor.shape())};
  if (is_trackable(type)) {
    const Source source{tensor.data(), tensor.dtype()};
    Dims elements;
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      elements.emplace_back(source.load<std::int64_t>(index));
    }
    type.elements = std::move(elements);
  }
  return type;
}

Tensor tensor_of(const Type& type) {
  Tensor tensor = Tensor::empty(type.dtype, to_shape(type.shape));
  const Sink sink{tensor.data(), tensor.dtype()};
  std::int64_t index = 0;
  for (const Dim& element : type.elements.value_or(Dims{})) sink.store(index++, element.value());
  return tensor;
}

void check_limits(const Type& type) {
  require(type.rank() <= max_rank, "the shape ", type.shape, " is past the limit of ", max_rank,
          " dimensions");
  Extents smallest;
  for (const Dim& extent : type.shape)
    smallest.push_back(extent.is_constant() ? extent.value() : 1);
  if (is_complex(type.dtype)) smallest.push_back(2);
  element_count(smallest);
  std::ranges::for_each(type.items, check_limits);
}

Constant::Constant(Tensor tensor)
    : Leaf(type_of(tensor), Stage::constant), tensor(std::move(tensor)) {}

Parameter::Parameter(std::string name, StoredTensor initial)
    : Leaf({initial.dtype(), to_dims(initial.shape())}, Stage::weights),
      name(std::move(name)),
      initial(std::move(initial)) {}

Parameter::Parameter(StoredTensor value) : Parameter("", std::move(value)) {
  static std::atomic<std::int64_t> count = 0;
  name = concat("anonymous constant ", count++);
  is_anonymous = true;
}

std::vector<Value> Value::inputs() const {
  std::vector<Value> values;
  for (const NodeId id : node().inputs) values.emplace_back(*graph_, id);
  return values;
}

std::optional<double> Node::scalar() const {
  const auto* constant = as<Constant>();
  if (constant == nullptr || constant->tensor.size() != 1 || is_coded(type.dtype) ||
      is_complex(type.dtype))
    return std::nullopt;
  return Source{constant->tensor.data(), constant->tensor.dtype()}.load<double>(0);
}

Type Tuple::infer(const Operands& operands) const {
  Type type;
  for (std::size_t index = 0; index < operands.size(); ++index)
    type.items.push_back(operands[index]);
  return type;
}

namespace {

bool is_oversized_matrix(const Type& type) {
  const auto is_usual = [](const Dim& size) {
    return size.is_constant() && size.value() <= max_elements;
  };
  return type.rank() == 2 && std::ranges::all_of(type.shape, is_usual) &&
         type.shape[0].value() * type.shape[1].value() > max_elements;
}

}  // namespace

Value Graph::add(OpPtr op, const std::vector<Value>& inputs) {
  Node node{.op = std::move(op), .inputs = {}, .type = {}, .stage = {}, .origin = origin_};
  if (const auto* item = node.as<Item>(); item != nullptr && inputs.at(0).as<Tuple>() != nullptr)
    return inputs[0].input(item->index);
  Operands operands;
  for (const Value& input : inputs) {
    const bool shape_only = node.op->role(operands.size()) == Role::shape;
    require(!is_complex(input.dtype()) || shape_only || node.op->takes_complex(), no_complex);
    const Stage stage = input.node().stage;
    node.stage = std::max(node.stage, shape_only ? std::min(stage, Stage::plan) : stage);
    node.inputs.push_back(input.id());
    operands.push_back(input.type());
  }
  if (node.op->is_random() || node.op->is_control_flow()) node.stage = Stage::run;
  node.type = node.op->infer(operands);
  if (node.op->can_be_sampled() && is_oversized_matrix(node.type)) {
    oversized_.push_back(size());
  } else {
    check_limits(node.type);
  }

  if (const auto* leaf = node.as<Leaf>()) {
    node.stage = leaf->stage;
  } else if (const auto& elements = node.type.elements) {
    if (all_constant(*elements)) return constant(tensor_of(node.type));
    if (std::ranges::all_of(*elements, &Dim::is_evaluable)) {
      return add(std::make_shared<Sizes>(node.type));
    }
  }
  require(size() < max_nodes, "the model is past the limit of ", max_nodes, " primitive ops");
  nodes_.push_back(std::move(node));
  return {*this, size() - 1};
}

Value Graph::add_input(const TensorInfo& info, const Dims& shape) {
  const Value value = add(std::make_shared<Input>(Type{info.dtype, shape}, inputs_.size()));
  inputs_.push_back({info, value.id()});
  return value;
}

void Graph::add_output(const TensorInfo& info, Value value) {
  outputs_.push_back({info, value.id()});
  if (oversized_.empty()) return;
  const std::vector<int> uses = use_counts();
  for (const NodeId id : oversized_) {
    if (uses[id] > 0) blaming(nodes_[id].origin, [&] { check_limits(nodes_[id].type); });
  }
}

Value Graph::constant(const Tensor& tensor) { return add(std::make_shared<Constant>(tensor)); }

Value Graph::scalar(double value, DType dtype) {
  const Tensor tensor = Tensor::empty(dtype, {});
  const Sink parts{tensor.data(), real_type(dtype)};
  parts.store(0, value);
  if (is_complex(dtype)) parts.store(1, 0.0);
  return constant(tensor);
}

Value Graph::integers(const std::vector<std::int64_t>& values) {
  return constant(tensor_of({DType::int64, {std::ssize(values)}, to_dims(values)}));
}

Value Graph::sizes(const Dims& values) {
  if (all_constant(values)) return integers(to_shape(values));
  return add(std::make_shared<Sizes>(Type{DType::int64, {std::ssize(values)}, values}));
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> uses(nodes_.size());
  for (const Port& output : outputs_) ++uses[output.node];
  for (NodeId id = size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for (const NodeId input : nodes_[id].inputs) ++uses[input];
  }
  return uses;
}

bool Graph::needs(bool (Op::*holds)() const) const {
  const std::vector<int> uses = use_counts();
  for (NodeId id = 0; id < size(); ++id) {
    if (uses[id] != 0 && (*nodes_[id].op.*holds)()) return true;
  }
  return false;
}

Values results_of(Value value) {
  Values results;
  while (results.size() < value.type().items.size())
    results.push_back(make<Item>({value}, results.size()));
  return results.empty() ? Values{value} : results;
}

Values splice(const Graph& part, Graph& graph, const Values& inputs) {
  Values images(part.size());
  for (auto input = inputs.begin(); const Port& port : part.inputs()) images[port.node] = *input++;
  const std::string origin = graph.origin();
  const std::vector<int> uses = part.use_counts();
  for (NodeId id = 0; id < part.size(); ++id) {
    if (uses[id] == 0 || images[id]) continue;
    Values operands;
    for (const NodeId input : part[id].inputs) operands.push_back(images[input]);
    graph.set_origin(part[id].origin);
    images[id] = blaming(part[id].origin, [&] { return graph.add(part[id].op, operands); });
  }
  graph.set_origin(origin);
  Values outputs;
  for (const Port& port : part.outputs()) outputs.push_back(images[port.node]);
  return outputs;
}

}  // namespace syclone::ir
