#include "onnx/compose/embed.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "onnx/compose/upgrade.hpp"

namespace syclone::interchange {
namespace {

bool is_built(const onnx::ModelProto& model) {
  return model.producer_name() == make_model().producer_name();
}

/// The producer's name said that they are parameters, and it may change.
void mark_parameters(Edit& edit) {
  if (!is_built(edit.model)) return;
  edit.notes.clear_value_info();
  for (const auto& [name, tensor] : Initializers(edit.initializers)) {
    if (is_float(tensor.dtype())) edit.add_parameter(name, tensor);
  }
}

class Embedding {
 public:
  /// The standard has only added to the operators of the builder's opset, so its nodes stay.
  Embedding(const Source& outer, int opset) : whole_(outer), opset_(opset) {
    mark_parameters(whole_);
    values_ = whole_.names();
    opsets_ = outer.opsets;
  }

  void add(const ModelCall& call) {
    Edit part = upgrade(*call.model, opset_);
    mark_parameters(part);
    part.rename(choose_names(part, call));
    onnx::GraphProto& graph = whole_.graph();
    for (onnx::NodeProto& node : *part.graph().mutable_node()) {
      if (!node.name().empty()) node.set_name(claim_name(nodes_, node.name()));
      *graph.add_node() = std::move(node);
    }
    for (auto name = call.outputs.begin(); const auto& output : part.graph().output())
      *graph.add_node() = make_node("Identity", {output.name()}, {*name++}, {});
    whole_.initializers.merge(part.initializers);
    whole_.notes.MergeFrom(part.notes);
    adopt_header(part.model);
  }

  std::shared_ptr<const Source> finish() && {
    opsets_[""] = opset_;
    whole_.model.clear_opset_import();
    for (const auto& [domain, version] : opsets_) {
      auto& entry = *whole_.model.add_opset_import();
      entry.set_domain(domain);
      entry.set_version(version);
    }
    return std::move(whole_).finish();
  }

  void reserve(const std::vector<std::string>& names) {
    values_.insert(names.begin(), names.end());
  }

 private:
  std::map<std::string, std::string> choose_names(Edit& part, const ModelCall& call) {
    std::map<std::string, std::string> names;
    for (auto value = call.inputs.begin(); const auto& input : part.graph().input()) {
      if (!part.initializers.contains(input.name())) names.emplace(input.name(), *value++);
    }
    for (const auto& [name, stored] : part.initializers) {
      const Tensor tensor = stored.get();
      auto& [shared_name, kept] = weights_[{name, tensor.data()}];
      if (shared_name.empty()) shared_name = claim_name(values_, name);
      kept = tensor;
      names.emplace(name, shared_name);
    }
    for (const std::string& name : part.names()) {
      if (!names.contains(name)) names.emplace(name, claim_name(values_, name));
    }
    return names;
  }

  /// Training reads the exporter's name and notes, which the first exported model gives.
  void adopt_header(const onnx::ModelProto& part) {
    onnx::ModelProto& model = whole_.model;
    for (const auto& [domain, version] : with_imports({}, part.opset_import()))
      opsets_[domain] = std::max(opsets_[domain], version);
    model.set_ir_version(std::max(model.ir_version(), part.ir_version()));
    for (const auto& entry : part.metadata_props()) {
      if (keys_.insert(entry.key()).second) *model.add_metadata_props() = entry;
    }
    if (!is_built(model) || is_built(part)) return;
    model.set_producer_name(part.producer_name());
    model.set_doc_string(part.doc_string());
    if (!part.graph().name().empty()) whole_.graph().set_name(part.graph().name());
    *whole_.graph().mutable_metadata_props() = part.graph().metadata_props();
  }

  Edit whole_;
  int opset_;
  Opsets opsets_;
  std::set<std::string> values_;
  std::set<std::string> nodes_;
  std::set<std::string> keys_;

  /// By a weight's name and address: its name here, and what keeps that address its own.
  std::map<std::pair<std::string, const void*>, std::pair<std::string, Tensor>> weights_;
};

}  // namespace

std::shared_ptr<const Source> embed(const Source& outer, std::span<const ModelCall> calls) {
  int opset = outer.opsets.at("");
  for (const ModelCall& call : calls) {
    if (call.model->opsets.contains("")) opset = std::max(opset, call.model->opsets.at(""));
  }
  Embedding embedding(outer, opset);
  for (const ModelCall& call : calls) embedding.reserve(call.outputs);
  for (const ModelCall& call : calls) embedding.add(call);
  return std::move(embedding).finish();
}

}  // namespace syclone::interchange
