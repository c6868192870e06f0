// A product's result y becomes Add(y, MatMul(Mul(MatMul(x, A^T), scale), B^T)).
#include "onnx/compose/adapters.hpp"

#include <cmath>
#include <random>

#include "core/error.hpp"
#include "core/scalar.hpp"
#include "onnx/compose/targets.hpp"
#include "onnx/compose/variants.hpp"

namespace syclone::interchange {
namespace {

/// These are stored in users' files. The first is the `doc_string` of an adapter's Add.
constexpr std::string_view adapter_mark = "syclone adapter, format 1";
constexpr const char* alpha_key = "syclone.lora_alpha";
constexpr const char* head_key = "syclone.head";

Tensor tabulate(DType dtype, const Shape& shape, const std::function<double()>& next) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const Sink sink{tensor.data(), dtype};
  for (std::int64_t index = 0; index < tensor.size(); ++index) sink.store(index, next());
  return tensor;
}

class AdapterWriter {
 public:
  AdapterWriter(Edit& edit, const LoraOptions& options, double alpha)
      : edit_(edit),
        names_(edit.names()),
        rank_(options.rank),
        scale_(alpha / options.rank),
        random_(options.seed) {}

  /// Gives the nodes that follow `node`, and hands its result's name to the last of them.
  Nodes adapt(onnx::NodeProto& node, const Linear& linear, const std::string& module) {
    const auto [down, up] = weights_for(linear, module);
    Nodes added;
    const auto add = [&](const std::string& op, const std::vector<std::string>& inputs,
                         const ir::Attributes& attributes = {}) {
      const std::string name = claim_name(names_, concat("/", module, "/lora/", op));
      (*added.Add() = make_node(op, inputs, {name}, attributes)).set_name(name);
      return name;
    };
    const auto project = [&](const std::string& x, const std::string& weight) {
      const std::string turned = add("Transpose", {weight}, {{"perm", ir::Integers{1, 0}}});
      const ir::Attributes type{{"to", static_cast<std::int64_t>(linear.dtype)}};
      return add("MatMul", {x, is_half(linear.dtype) ? add("Cast", {turned}, type) : turned});
    };
    const std::string scale =
        add("Constant", {}, {{"value", tabulate(linear.dtype, {}, [&] { return scale_; })}});
    const std::string change = project(add("Mul", {project(node.input(0), down), scale}), up);
    const std::string base = claim_name(names_, concat("/", module, "/lora/base"));
    add("Add", {base, change});
    added.rbegin()->set_output(0, std::exchange(*node.mutable_output(0), base));
    added.rbegin()->set_doc_string(std::string(adapter_mark));
    return added;
  }

 private:
  /// A is drawn as a linear layer's weights are. The branches of a merged decoder share both.
  std::pair<std::string, std::string> weights_for(const Linear& linear, const std::string& module) {
    const auto [entry, is_new] = weights_.try_emplace(module);
    auto& [down, up] = entry->second;
    if (!is_new) return entry->second;
    const double bound = 1 / std::sqrt(linear.inputs);
    // The standard fixes this generator's bits, but not what its distributions make of them.
    const auto draw = [&] { return (std::ldexp(static_cast<double>(random_()), -63) - 1) * bound; };
    const DType dtype = is_half(linear.dtype) ? DType::float32 : linear.dtype;
    down = claim_name(names_, module + ".lora_A.weight");
    up = claim_name(names_, module + ".lora_B.weight");
    edit_.add_parameter(down, ir::StoredTensor(tabulate(dtype, {rank_, linear.inputs}, draw)));
    edit_.add_parameter(
        up, ir::StoredTensor(tabulate(dtype, {linear.outputs, rank_}, [] { return 0.0; })));
    return entry->second;
  }

  Edit& edit_;
  std::set<std::string> names_;
  std::int64_t rank_;
  double scale_;
  std::mt19937_64 random_;
  std::map<std::string, std::pair<std::string, std::string>> weights_;
};

struct Adapter {
  onnx::NodeProto* sum;
  std::string down;
  std::string up;
  double scale;
  std::optional<Linear> base{};
};

/// Nothing if another tool has rewritten its nodes.
std::optional<Adapter> read_adapter(onnx::NodeProto& sum, const Layers& layers,
                                    const std::map<std::string, const onnx::NodeProto*>& makers) {
  if (sum.doc_string() != adapter_mark || operator_of(sum) != "Add") return std::nullopt;
  const auto operand = [&](const onnx::NodeProto* node, int index, std::string_view op) {
    const auto found = node != nullptr && index < node->input_size()
                           ? makers.find(node->input(index))
                           : makers.end();
    return found != makers.end() && (op.empty() || operator_of(*found->second) == op)
               ? found->second
               : nullptr;
  };
  const onnx::NodeProto* base = operand(&sum, 0, "");
  const onnx::NodeProto* second = operand(&sum, 1, "MatMul");
  const onnx::NodeProto* scaling = operand(second, 0, "Mul");
  const onnx::NodeProto* first = operand(scaling, 0, "MatMul");
  const onnx::NodeProto* constant = operand(scaling, 1, "Constant");
  if (first == nullptr || constant == nullptr || base == nullptr) return std::nullopt;
  const auto down = layers.as_linear(*first);
  const auto up = layers.as_linear(*second);
  const onnx::AttributeProto* value = find_attribute(*constant, "value");
  if (!down || !up || !down->is_transposed || !up->is_transposed || value == nullptr)
    return std::nullopt;
  const Tensor scale = read_tensor(value->t(), {});
  if (scale.size() != 1) return std::nullopt;
  Adapter adapter{&sum, down->weight, up->weight,
                  syclone::Source{scale.data(), scale.dtype()}.load<double>(0)};
  const auto linear = layers.as_linear(*base);
  if (linear && base->input(0) == first->input(0) && linear->inputs == down->inputs &&
      linear->outputs == up->outputs && down->outputs == up->inputs)
    adapter.base = linear;
  return adapter;
}

std::vector<Adapter> find_adapters(Edit& edit) {
  const Layers layers(edit);
  std::vector<Adapter> adapters;
  for_each_graph(edit.graph(), [&](onnx::GraphProto& graph) {
    std::map<std::string, const onnx::NodeProto*> makers;
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      if (auto adapter = read_adapter(node, layers, makers))
        adapters.push_back(*std::move(adapter));
      if (!node.output().empty()) makers[node.output(0)] = &node;
    }
  });
  return adapters;
}

/// How often each initializer is read, if its transposes count as the initializer itself.
std::map<std::string, int> count_readers(Edit& edit) {
  std::map<std::string, std::string> origins;
  std::map<std::string, int> counts;
  const auto origin_of_value = [&](const std::string& name) {
    return origins.contains(name) ? origins.at(name) : name;
  };
  for_each_graph(edit.graph(), [&](const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      if ((node.op_type() == "Transpose" || node.op_type() == "Identity") &&
          node.input_size() == 1) {
        origins[node.output(0)] = origin_of_value(node.input(0));
      } else {
        for (const std::string& name : node.input()) ++counts[origin_of_value(name)];
      }
    }
    for (const auto& output : graph.output()) ++counts[origin_of_value(output.name())];
  });
  return counts;
}

/// A matrix's elements, or its transpose's.
std::vector<double> read_matrix(const Tensor& matrix, bool transposed) {
  const syclone::Source source{matrix.data(), matrix.dtype()};
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  std::vector<double> numbers(matrix.size());
  for (std::int64_t index = 0; index < matrix.size(); ++index)
    numbers[transposed ? index % columns * rows + index / columns : index] =
        source.load<double>(index);
  return numbers;
}

Tensor merged_weight(const Adapter& adapter, const Linear& base, const Initializers& initializers) {
  const Tensor old = initializers.at(base.weight).get();
  const Tensor down = initializers.at(adapter.down).get();
  const Tensor up = initializers.at(adapter.up).get();
  const bool is_turned = !base.is_transposed;
  const std::vector<double> left = read_matrix(is_turned ? down : up, is_turned);
  const std::vector<double> right = read_matrix(is_turned ? up : down, is_turned);
  const std::int64_t rank = down.shape()[0];
  const std::int64_t columns = old.shape()[1];
  Tensor merged = Tensor::empty(old.dtype(), old.shape());
  const syclone::Source source{old.data(), old.dtype()};
  const Sink sink{merged.data(), merged.dtype()};
  std::vector<double> change;
  for (std::int64_t row = 0; row < old.shape()[0]; ++row) {
    change.assign(columns, 0);
    for (std::int64_t term = 0; term < rank; ++term) {
      const double factor = left[row * rank + term] * adapter.scale / base.factor;
      for (std::int64_t column = 0; column < columns; ++column)
        change[column] += factor * right[term * columns + column];
    }
    for (std::int64_t index = row * columns; const double term : change) {
      sink.store(index, source.load<double>(index) + term);
      ++index;
    }
  }
  return merged;
}

}  // namespace

bool has_adapters(const Source& source) { return metadata_of(source).contains(alpha_key); }

std::shared_ptr<const Source> add_adapters(const Source& source, const LoraOptions& options) {
  constexpr int max_rank = 4096;
  require(0 < options.rank && options.rank <= max_rank, "rank is ", options.rank,
          ": expected a number from 1 to ", max_rank);
  const double alpha = options.alpha.value_or(2.0 * options.rank);
  require(alpha > 0 && std::isnormal(static_cast<float>(alpha)), "alpha is ", significant(alpha),
          ": expected a positive number");
  require(!has_adapters(source), "the model has adapters already: train it as it is");
  const auto targets = find_targets(source, options.targets);
  Edit original(source);
  const Layers layers(original);
  Edit edit(source);
  AdapterWriter writer(edit, options, alpha);
  for_each_graph(edit.graph(), [&](onnx::GraphProto& graph) {
    Nodes added;  // A source puts its nodes in order.
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      const auto linear = layers.as_linear(node);
      if (linear && targets.contains(linear->weight))
        added.MergeFrom(writer.adapt(node, *linear, targets.at(linear->weight)));
    }
    graph.mutable_node()->MergeFrom(added);
  });
  edit.set_metadata(alpha_key, significant(alpha, std::numeric_limits<double>::max_digits10));
  return std::move(edit).finish();
}

std::shared_ptr<const Source> merge_adapters(const Source& source) {
  Edit edit(source);
  const std::vector<Adapter> adapters = find_adapters(edit);
  std::map<std::string, int> other_readers = count_readers(edit);
  for (const Adapter& adapter : adapters) {
    if (adapter.base) --other_readers[adapter.base->weight];
  }
  std::set<std::string> merged;
  bool keeps_some = false;
  for (const Adapter& adapter : adapters) {
    const std::optional<Linear>& base = adapter.base;
    if (!base || base->is_converted || base->factor == 0 || other_readers[base->weight] != 0) {
      keeps_some = true;
      continue;
    }
    if (merged.insert(base->weight).second) {
      edit.initializers.at(base->weight) =
          ir::StoredTensor(merged_weight(adapter, *base, source.initializers));
    }
    *adapter.sum = make_node("Identity", {adapter.sum->input(0)}, {adapter.sum->output(0)}, {});
  }
  if (!merged.empty()) for_each_graph(edit.graph(), drop_unread);
  if (!keeps_some) edit.set_metadata(alpha_key, "");
  return std::move(edit).finish();
}

std::set<std::string> find_adapted_weights(const Source& source) {
  if (!has_adapters(source)) return {};
  Edit edit(source);
  std::set<std::string> names;
  for (const Adapter& adapter : find_adapters(edit)) names.insert({adapter.down, adapter.up});
  const auto metadata = metadata_of(source);
  if (const auto head = metadata.find(head_key); head != metadata.end() && !names.empty())
    names.insert({head->second + ".weight", head->second + ".bias"});
  return names;
}

}  // namespace syclone::interchange
