#include "onnx/training/exporters.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "core/error.hpp"
#include "onnx/io/nodes.hpp"

namespace syclone::interchange {
namespace {

constexpr std::string_view signature_key = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr std::string_view kind_key = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr std::string_view folded_key = "pkg.onnxscript.optimizer.folded_from";
constexpr std::string_view scopes_key = "pkg.torch.onnx.name_scopes";
constexpr std::string_view call_key = "pkg.torch.onnx.fx_node";

template <class Proto>
std::string note_of(const Proto& proto, std::string_view key) {
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

std::vector<std::string> split(const std::string& whole, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(whole);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// The names in Python's text for a list of them.
std::vector<std::string> quoted_names(const std::string& list) {
  const std::vector<std::string> parts = split(list, '\'');
  std::vector<std::string> names;
  for (std::size_t index = 1; index < parts.size(); index += 2) names.push_back(parts[index]);
  return names;
}

bool is_digit(unsigned char letter) { return std::isdigit(letter) != 0; }

}  // namespace

ExportNotes::ExportNotes(const Source& source)
    : is_from_syclone_(source.model.producer_name() == "syclone"),
      is_from_pytorch_(source.model.producer_name() == "pytorch") {
  const onnx::GraphProto& graph = source.model.graph();
  // Each line is like "p_fc_weight: PARAMETER target='fc.weight'".
  for (const std::string& line : split(note_of(graph, signature_key), '\n')) {
    const std::vector<std::string> words = split(line, ' ');
    const std::vector<std::string> names = quoted_names(line);
    if (words.size() < 3 || !words[0].ends_with(':') || names.size() != 1) continue;
    names_of_placeholders_.emplace(words[0].substr(0, words[0].size() - 1), names[0]);
    is_parameter_.emplace(names[0], words[1] == "PARAMETER");
  }

  onnx::GraphProto notes;
  require(notes.ParseFromString(source.notes), "its notes on values cannot be read again");
  const auto read = [&](const auto& value) {
    if (const std::string kind = note_of(value, kind_key); !kind.empty())
      marks_[value.name()] = kind == "PARAMETER";
    if (const std::string list = note_of(value, folded_key); !list.empty())
      folded_from_[value.name()] = quoted_names(list);
  };
  std::ranges::for_each(notes.value_info(), read);
  std::ranges::for_each(notes.initializer(), read);
  std::ranges::for_each(graph.input(), read);

  const auto has_path = [](const onnx::NodeProto& node) { return node.name().starts_with('/'); };
  is_from_torchscript_ =
      is_from_pytorch_ && is_parameter_.empty() &&
      (graph.name().starts_with("torch") || std::ranges::any_of(graph.node(), has_path));
}

Provenance ExportNotes::provenance(const std::string& initializer) const {
  // The builder writes its constants as nodes.
  if (is_from_syclone_) return Provenance::parameter;
  for (const auto* kinds : {&marks_, &is_parameter_}) {
    if (const auto found = kinds->find(initializer); found != kinds->end())
      return found->second ? Provenance::parameter : Provenance::constant;
  }
  if (!is_parameter_.empty() && folded_from_.contains(initializer)) {
    return std::ranges::any_of(sources(initializer), &ModuleTensor::is_parameter)
               ? Provenance::derived
               : Provenance::constant;
  }
  const bool is_named = is_from_pytorch_ && !is_generated(initializer) &&
                        (is_from_torchscript_ || leaf_of(initializer) != initializer);
  return is_named ? Provenance::attribute : Provenance::unknown;
}

std::vector<ExportNotes::ModuleTensor> ExportNotes::sources(const std::string& initializer) const {
  const auto folded = folded_from_.find(initializer);
  std::vector<ModuleTensor> tensors;
  for (const std::string& name :
       folded == folded_from_.end() ? std::vector{initializer} : folded->second) {
    if (const auto found = is_parameter_.find(name); found != is_parameter_.end())
      tensors.push_back({name, found->second});
  }
  return tensors;
}

std::vector<ExportNotes::ModuleTensor> ExportNotes::arguments(const onnx::NodeProto& node) const {
  std::vector<ModuleTensor> tensors;
  // The call is like "%linear : call_function[...](args = (%x, %p_fc_weight), kwargs = {})".
  for (const std::string& part : split(note_of(node, call_key), '%')) {
    const auto found = names_of_placeholders_.find(part.substr(0, part.find_first_of(" ,)]}")));
    if (found != names_of_placeholders_.end())
      tensors.push_back({found->second, is_parameter_.at(found->second)});
  }
  return tensors;
}

onnx::ValueInfoProto ExportNotes::mark(const std::string& name, const ir::StoredTensor& tensor,
                                       bool is_parameter) {
  onnx::ValueInfoProto value =
      declare({name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}});
  onnx::StringStringEntryProto& entry = *value.add_metadata_props();
  entry.set_key(std::string(kind_key));
  entry.set_value(is_parameter ? "PARAMETER" : "CONSTANT_TENSOR");
  return value;
}

std::string module_of(const onnx::NodeProto& node) {
  // Either list ends with the node's own name.
  if (const auto scopes = quoted_names(note_of(node, scopes_key)); scopes.size() > 1)
    return scopes.end()[-2];
  const std::vector<std::string> scopes = split(node.name(), '/');
  std::string path;
  for (std::size_t index = 0; index + 1 < scopes.size(); ++index) {
    // A numbered module repeats its container's name: "/layer1/layer1.0/conv1/Conv".
    const std::string repeated = index > 0 ? scopes[index - 1] + "." : "/";
    const std::string& scope = scopes[index];
    path += path.empty() ? "" : ".";
    path += scope.starts_with(repeated) ? scope.substr(repeated.size()) : scope;
  }
  return path;
}

bool is_generated(std::string_view name) {
  return name.starts_with("onnx::") || name.starts_with("val_") || name.starts_with("_v_") ||
         name.starts_with('/') || std::ranges::all_of(name, is_digit);
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.find_last_of("./") + 1); }

}  // namespace syclone::interchange
