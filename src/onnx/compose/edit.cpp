#include "onnx/compose/edit.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "onnx/compose/variants.hpp"
#include "onnx/training/exporters.hpp"

namespace syclone::interchange {
namespace {

void for_each_name(onnx::GraphProto& outer, const std::function<void(std::string&)>& visit) {
  for_each_graph(outer, [&](onnx::GraphProto& graph) {
    for (auto* list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (onnx::ValueInfoProto& value : *list) visit(*value.mutable_name());
    }
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(*tensor.mutable_name());
    for (auto& tensor : *graph.mutable_sparse_initializer())
      visit(*tensor.mutable_values()->mutable_name());
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), visit);
      std::ranges::for_each(*node.mutable_output(), visit);
    }
  });
}

}  // namespace

void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visit) {
  visit(graph);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visit);
    }
  }
}

std::set<std::string> names_read(const onnx::GraphProto& graph) {
  std::set<std::string> read;
  for (const auto& output : graph.output()) read.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (std::string& name : names_read(node)) read.insert(std::move(name));
  }
  return read;
}

std::string claim_name(std::set<std::string>& taken, const std::string& name) {
  std::string free = name;
  for (int number = 2; !taken.insert(free).second; ++number) free = concat(name, "_", number);
  return free;
}

Edit::Edit(const Source& source)
    : model(source.model), initializers(source.initializers), store(source.store) {
  require(notes.ParseFromString(source.notes), "its notes on values cannot be read again");
}

void Edit::add_parameter(const std::string& name, const ir::StoredTensor& value) {
  constexpr int first_version = 4;  // Before it, each initializer had to be an input too.
  model.set_ir_version(std::max<std::int64_t>(model.ir_version(), first_version));
  initializers.insert_or_assign(name, value);
  *notes.add_value_info() = ExportNotes::mark(name, value, true);
}

void Edit::set_metadata(const std::string& key, const std::string& value) {
  erase_from(*model.mutable_metadata_props(), [&](const auto& old) { return old.key() == key; });
  if (value.empty()) return;
  onnx::StringStringEntryProto& entry = *model.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

std::set<std::string> Edit::names() {
  std::set<std::string> all;
  for_each_name(graph(), [&](const std::string& name) { all.insert(name); });
  for (const auto& [name, tensor] : initializers) all.insert(name);
  all.erase("");
  return all;
}

void Edit::rename(const std::map<std::string, std::string>& new_names) {
  const auto change = [&](std::string& name) {
    if (const auto found = new_names.find(name); found != new_names.end()) name = found->second;
  };
  for_each_name(graph(), change);
  for_each_name(notes, change);
  for (const auto& [old, tensor] : std::exchange(initializers, {})) {
    std::string name = old;
    change(name);
    initializers.emplace(name, tensor);
  }
}

std::shared_ptr<const Source> Edit::finish() && {
  const std::set<std::string> read = names_read(graph());
  erase_from(*graph().mutable_input(), [&](const auto& input) {
    return initializers.contains(input.name()) && !read.contains(input.name());
  });
  std::erase_if(initializers, [&](const auto& entry) { return !read.contains(entry.first); });
  std::set<std::string> unnoted = names();
  for (const auto* ports : {&graph().input(), &graph().output()}) {
    for (const auto& port : *ports) unnoted.erase(port.name());
  }
  erase_from(*notes.mutable_value_info(),
             [&](const auto& value) { return unnoted.erase(value.name()) == 0; });
  Initializers unlisted = initializers;
  erase_from(*notes.mutable_initializer(),
             [&](const auto& tensor) { return unlisted.erase(tensor.name()) == 0; });
  auto source =
      std::make_shared<Source>(std::move(model), std::move(store), std::move(initializers));
  source->notes = notes.SerializeAsString();
  return source;
}

std::map<std::string, std::string> metadata_of(const Source& source) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : source.model.metadata_props()) entries[entry.key()] = entry.value();
  return entries;
}

std::shared_ptr<const Source> with_metadata(const Source& source,
                                            const std::map<std::string, std::string>& entries) {
  Edit edit(source);
  for (const auto& [key, value] : entries) edit.set_metadata(key, value);
  return std::move(edit).finish();
}

std::shared_ptr<const Source> with_initializers(const Source& source, const Initializers& values) {
  Edit edit(source);
  for (const auto& [name, value] : values) {
    const auto old = edit.initializers.find(name);
    require(old != edit.initializers.end(), "the model has no weight '", name, "'");
    require(old->second.dtype() == value.dtype() && old->second.shape() == value.shape(),
            "weight '", name, "' is ", old->second.dtype(), old->second.shape(), ", but was given ",
            value.dtype(), value.shape());
    old->second = value;
  }
  return std::move(edit).finish();
}

}  // namespace syclone::interchange
