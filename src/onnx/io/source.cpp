#include "onnx/io/source.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "core/error.hpp"
#include "ir/registry.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/io/ports.hpp"
#include "onnx/io/sparse.hpp"
#include "onnx/translate/schema.hpp"

namespace syclone::interchange {
namespace {

std::string canonical(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// Puts nodes after those that they read, and otherwise keeps their order.
void sort_nodes(Nodes& nodes) {
  std::unordered_map<std::string_view, int> makers;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].output()) makers.emplace(name, index);
    for (auto& attribute : *nodes[index].mutable_attribute()) {
      if (attribute.has_g()) sort_nodes(*attribute.mutable_g()->mutable_node());
    }
  }
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> unmade(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : names_read(nodes[index])) {
      if (const auto maker = makers.find(name); maker != makers.end()) {
        readers[maker->second].push_back(index);
        ++unmade[index];
      }
    }
    if (unmade[index] == 0) ready.push(index);
  }
  std::vector<onnx::NodeProto*> sorted;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    sorted.push_back(&nodes[index]);
    for (const int reader : readers[index]) {
      if (--unmade[reader] == 0) ready.push(reader);
    }
  }
  if (const auto stuck = std::ranges::find_if(unmade, [](int count) { return count > 0; });
      stuck != unmade.end()) {
    fail(origin_of(nodes[static_cast<int>(stuck - unmade.begin())]),
         " depends on a cycle of nodes");
  }
  std::ranges::copy(sorted, nodes.pointer_begin());
}

bool is_complex_type(std::int64_t type) {
  return type == onnx::TensorProto::COMPLEX64 || type == onnx::TensorProto::COMPLEX128;
}

/// Counts a model's operators, and notes a node of each that is not supported.
struct Census {
  void add(const Nodes& nodes, const Opsets& opsets) {
    for (const onnx::NodeProto& node : nodes) {
      const std::string name = operator_of(node);
      ++counts[name];
      if (source.local_function(node) == nullptr && !unsupported.contains(name)) {
        const std::string reason = why_unsupported(node, opsets);
        if (!reason.empty()) unsupported[name] = concat(origin_of(node), ": ", reason);
      }
      for (const auto& attribute : node.attribute()) {
        has_complex |= is_complex_type(attribute.t().data_type()) ||
                       (attribute.name() == "to" && is_complex_type(attribute.i()));
        add(attribute.g().node(), opsets);
      }
    }
  }

  const Source& source;
  std::map<std::string, int> counts{};
  std::map<std::string, std::string> unsupported{};
  bool has_complex = false;
};

/// Adds the strings of attributes, and of the graphs within them.
struct StringCollector {
  void add(const ir::StoredTensor& tensor) {
    if (tensor.dtype() == DType::string) pool.encode(tensor.get());
  }
  void add(const onnx::TensorProto& tensor) {
    if (const auto held = store.find(tensor)) add(*held);
    for (const std::string& item : tensor.string_data()) pool.add(item);
  }
  void add(const onnx::AttributeProto& attribute) {
    pool.add(attribute.s());
    for (const std::string& item : attribute.strings()) pool.add(item);
    add(attribute.t());
    add(attribute.g().initializer());
    add(attribute.g().node());
  }
  void add(const onnx::NodeProto& node) { add(node.attribute()); }
  void add(const onnx::FunctionProto& function) {
    add(function.attribute_proto());
    add(function.node());
  }
  template <class Proto>
  void add(const google::protobuf::RepeatedPtrField<Proto>& protos) {
    for (const Proto& proto : protos) add(proto);
  }

  StringPool& pool;
  const Store& store;
};

}  // namespace

Source::Source(onnx::ModelProto parsed, Store store, Initializers given)
    : model(std::move(parsed)), store(std::move(store)), initializers(std::move(given)) {
  keep_large_matrices_sparse(model, this->store, initializers);
  opsets = with_imports({}, model.opset_import());
  onnx::GraphProto& graph = *model.mutable_graph();
  sort_nodes(*graph.mutable_node());
  for (auto& function : *model.mutable_functions()) {
    sort_nodes(*function.mutable_node());
    functions_[{canonical(function.domain()), function.name(), function.overload()}] = &function;
  }

  Census census{*this};
  census.add(graph.node(), opsets);
  operators = census.counts;
  for (const auto& function : model.functions())
    census.add(function.node(), with_imports(opsets, function.opset_import()));
  has_unchecked = std::ranges::any_of(
      census.counts, [](const auto& entry) { return ir::is_unchecked(entry.first); });
  std::string reasons;
  for (const auto& [name, reason] : census.unsupported)
    reasons += (reasons.empty() ? "" : "; ") + reason;
  require(reasons.empty(), reasons);

  if (operators.contains("ai.onnx.ml.ZipMap")) declare_maps(graph);
  initializers.merge(read_initializers(graph, this->store));
  for (const onnx::TensorProto& proto : graph.initializer()) this->store.forget(proto);

  has_complex = census.has_complex ||
                std::ranges::any_of(initializers,
                                    [](const auto& x) { return is_complex(x.second.dtype()); }) ||
                std::ranges::any_of(graph.input(), [](const onnx::ValueInfoProto& x) {
                  return is_complex_type(x.type().tensor_type().elem_type());
                });

  StringCollector collector{strings, this->store};
  collector.add(graph.node());
  collector.add(model.functions());
  for (const auto& [name, tensor] : initializers) collector.add(tensor);
  strings.add("_Unused");  // The default of the operators that map to strings.

  onnx::GraphProto spent;  // Clearing a field would keep its memory.
  spent.mutable_initializer()->Swap(graph.mutable_initializer());
  spent.mutable_sparse_initializer()->Swap(graph.mutable_sparse_initializer());
  spent.mutable_value_info()->Swap(graph.mutable_value_info());
  spent.clear_sparse_initializer();
  for (onnx::TensorProto& proto : *spent.mutable_initializer()) proto = without_data(proto);
  notes = spent.SerializeAsString();
}

const onnx::FunctionProto* Source::local_function(const onnx::NodeProto& node) const {
  if (functions_.empty()) return nullptr;
  const auto found = functions_.find({domain_of(node), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

const Initializers& initializers_of(const Source& source) { return source.initializers; }
const std::map<std::string, int>& operators_of(const Source& source) { return source.operators; }

ModelInfo info_of(const Source& source) {
  const onnx::ModelProto& model = source.model;
  return {model.producer_name(), model.graph().name(),       model.domain(),
          model.doc_string(),    model.graph().doc_string(), model.model_version()};
}

std::string domain_of(const onnx::NodeProto& node) { return canonical(node.domain()); }

std::string operator_of(const onnx::NodeProto& node) {
  return domain_of(node).empty() ? node.op_type() : concat(node.domain(), ".", node.op_type());
}

std::string origin_of(const onnx::NodeProto& node) {
  if (!node.name().empty() || node.output().empty())
    return concat("node '", node.name(), "' (", node.op_type(), ")");
  return concat("the ", node.op_type(), " node that makes '", node.output(0), "'");
}

Opsets with_imports(Opsets opsets,
                    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  for (const auto& opset : imports) {
    const std::string domain = canonical(opset.domain());
    require(!domain.empty() || (0 < opset.version() && opset.version() <= newest_opset()),
            "it uses opset ", opset.version(), ": expected one from ", oldest_opset, " to ",
            newest_opset());
    opsets[domain] = static_cast<int>(opset.version());
  }
  return opsets;
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

const onnx::GraphProto& subgraph(const onnx::NodeProto& node, std::string_view name) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  require(attribute != nullptr && attribute->has_g(), "the graph '", name, "' is missing");
  return attribute->g();
}

std::vector<std::string> names_read(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    std::unordered_set<std::string> known;
    const auto read = [&](const std::string& name) {
      if (known.insert(name).second) names.push_back(name);
    };
    for (const auto& input : graph.input()) known.insert(input.name());
    for (const auto& initializer : graph.initializer()) known.insert(initializer.name());
    for (const auto& inner : graph.node()) {
      std::ranges::for_each(names_read(inner), read);
      known.insert(inner.output().begin(), inner.output().end());
    }
    for (const auto& output : graph.output()) read(output.name());
  }
  std::erase(names, "");
  return names;
}

Initializers read_initializers(const onnx::GraphProto& graph, const Store& store) {
  Initializers tensors;
  const auto add = [&](const std::string& name, const auto& make) {
    blaming(concat("initializer '", name, "'"),
            [&] { require(tensors.emplace(name, make()).second, "it is defined twice"); });
  };
  for (const auto& proto : graph.initializer())
    add(proto.name(), [&] { return read_stored(proto, store); });
  for (const auto& proto : graph.sparse_initializer())
    add(proto.values().name(), [&] { return read_sparse_tensor(proto, store); });
  return tensors;
}

}  // namespace syclone::interchange
