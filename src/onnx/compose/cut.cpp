// Cutting a model at named values.
#include <algorithm>

#include "core/error.hpp"
#include "onnx/compose/edit.hpp"
#include "onnx/compose/variants.hpp"
#include "onnx/io/import.hpp"

namespace syclone::interchange {
namespace {

/// Exporters name a value after its module, so a part of a name finds its neighbours.
void check_values(const Source& source, const std::vector<std::string>& names) {
  constexpr std::size_t max_listed = 8;
  std::set<std::string> known;
  for (const auto& input : source.model.graph().input()) known.insert(input.name());
  for (const auto& node : source.model.graph().node())
    known.insert(node.output().begin(), node.output().end());
  known.erase("");
  for (const std::string& name : names) {
    require(std::ranges::count(names, name) == 1, "'", name, "' is named twice");
    if (known.contains(name)) continue;
    std::vector<std::string> alike;
    for (const std::string& other : known) {
      if (alike.size() < max_listed && other.find(name) != std::string::npos)
        alike.push_back(other);
    }
    fail("the model has no value named '", name, "'", alike.empty() ? "" : concat(", but ", alike));
  }
}

}  // namespace

std::vector<TensorInfo> describe_values(const Source& source,
                                        const std::vector<std::string>& names) {
  if (names.empty()) return {};
  Edit edit(source);
  edit.graph().clear_output();
  for (const std::string& name : names) edit.graph().add_output()->set_name(name);
  drop_unread(edit.graph());
  const TracedModel traced = trace_model(*std::move(edit).finish(), {});
  std::vector<TensorInfo> infos;
  for (const ir::Port& output : traced.graph.outputs()) infos.push_back(output.info);
  return infos;
}

std::shared_ptr<const Source> cut(const Source& source, std::vector<std::string> outputs,
                                  const std::vector<std::string>& inputs) {
  const onnx::GraphProto& whole = source.model.graph();
  if (outputs.empty()) {
    for (const auto& output : whole.output()) outputs.push_back(output.name());
  }
  std::map<std::string, onnx::ValueInfoProto> declared;
  for (const auto* ports : {&whole.input(), &whole.output()}) {
    for (const auto& port : *ports) declared.emplace(port.name(), port);
  }
  std::vector<std::string> inner;
  for (const auto* names : {&inputs, &std::as_const(outputs)}) {
    check_values(source, *names);
    std::ranges::copy_if(*names, std::back_inserter(inner),
                         [&](const std::string& name) { return !declared.contains(name); });
  }
  for (const TensorInfo& info : describe_values(source, inner)) declared[info.name] = declare(info);

  Edit edit(source);
  onnx::GraphProto& graph = edit.graph();
  std::set<std::string> taken = edit.names();
  const auto is_given = [&](const std::string& name) { return std::ranges::count(inputs, name); };
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    // Another result of the node may still be needed.
    for (std::string& name : *node.mutable_output()) {
      if (is_given(name) != 0) name = claim_name(taken, name);
    }
  }
  graph.clear_output();
  for (const std::string& name : outputs) *graph.add_output() = declared.at(name);
  drop_unread(graph);

  const std::set<std::string> read = names_read(graph);
  graph.clear_input();
  for (const std::string& name : inputs) {
    require(read.contains(name), "the outputs do not depend on '", name, "'");
    *graph.add_input() = declared.at(name);
  }
  for (const auto& input : whole.input()) {
    if (read.contains(input.name()) && is_given(input.name()) == 0) *graph.add_input() = input;
  }
  return std::move(edit).finish();
}

}  // namespace syclone::interchange
