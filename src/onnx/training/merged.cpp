#include "onnx/training/merged.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "onnx/training/exporters.hpp"

namespace syclone::interchange {
namespace {

using ModuleTensor = ExportNotes::ModuleTensor;
using ModuleTensors = std::vector<ModuleTensor>;

bool is_uniform(const ir::StoredTensor& stored) {
  const Tensor tensor = stored.get();
  const std::string_view bytes = bytes_of(tensor);
  return bytes.empty() || bytes.starts_with(bytes.substr(size_of(tensor.dtype())));
}

class Separation {
 public:
  explicit Separation(const Source& source)
      : source_(source), notes_(source), model_(source.model), initializers_(source.initializers) {
    notes_.is_from_torchscript() ? replace_identities() : follow_arguments();
  }

  Separated finish(const std::shared_ptr<const Source>& unchanged) {
    if (originals_.empty()) return {unchanged};
    auto source =
        std::make_shared<Source>(std::move(model_), source_.store, std::move(initializers_));
    source->notes = source_.notes + marks_.SerializeAsString();  // Messages merge when joined.
    return {source, originals_};
  }

 private:
  struct Read {
    onnx::NodeProto* node;
    int position;
  };

  [[nodiscard]] bool is_float_initializer(const std::string& name) const {
    const auto found = source_.initializers.find(name);
    return found != source_.initializers.end() && is_float(found->second.dtype());
  }

  void add_copy(const std::string& name, const std::string& original) {
    initializers_.emplace(name, ir::StoredTensor(source_.initializers.at(original).get()));
    originals_.emplace(name, original);
  }

  /// TorchScript leaves an Identity node for each tensor that it drops. One with a name in the
  /// module was a tensor of its own. One without is a transposed matrix, and those of tied weights
  /// are merged in the same way, so only its contents or its module's other tensors can tell.
  void replace_identities() {
    auto& nodes = *model_.mutable_graph()->mutable_node();
    std::map<std::string, std::string> dropped;
    std::map<std::string, std::string> modules;
    for (const onnx::NodeProto& node : nodes) {
      for (const std::string& input : node.input()) modules.try_emplace(input, module_of(node));
      if (operator_of(node) == "Identity" && node.name().starts_with("Identity_") &&
          node.input_size() == 1 && node.output_size() == 1 && is_float_initializer(node.input(0)))
        dropped.emplace(node.output(0), node.input(0));
    }
    for (const auto& output : model_.graph().output()) dropped.erase(output.name());

    std::set<std::string> copied_modules;
    for (const auto& [name, original] : dropped) {
      if (is_generated(name)) continue;
      add_copy(name, original);
      if (!is_uniform(initializers_.at(name))) copied_modules.insert(modules[name]);
    }
    for (const auto& [name, original] : dropped) {
      if (is_generated(name) &&
          (is_uniform(initializers_.at(original)) || copied_modules.contains(modules[name])))
        add_copy(name, original);
    }
    const auto is_replaced = [&](const onnx::NodeProto& node) {
      return node.output_size() == 1 && originals_.contains(node.output(0));
    };
    nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_replaced), nodes.end());
  }

  /// The default exporter has all nodes read the first of equal tensors, be they literals. But each
  /// node still names the tensors that its call took.
  void follow_arguments() {
    std::map<std::string, std::vector<Read>> reads;
    for (onnx::NodeProto& node : *model_.mutable_graph()->mutable_node()) {
      for (int position = 0; position < node.input_size(); ++position) {
        if (is_float_initializer(node.input(position)))
          reads[node.input(position)].push_back({&node, position});
      }
      taken_.insert(node.output().begin(), node.output().end());
    }
    for (const auto& input : model_.graph().input()) taken_.insert(input.name());
    for (const auto& [name, tensor] : source_.initializers) {
      taken_.insert(name);
      for (const ModuleTensor& origin : notes_.sources(name)) kept_.insert(origin.name);
    }
    for (const auto& [name, all] : reads) {
      const ModuleTensors own = notes_.sources(name);
      if (all.size() < 2 || own.empty()) continue;
      const bool is_named =
          std::ranges::any_of(all, [&](const Read& read) { return is_meant(own, read); });
      const bool hides_literals = is_named && notes_.provenance(name) != Provenance::constant &&
                                  is_uniform(initializers_.at(name));
      for (const Read& read : all) {
        if (is_meant(own, read)) continue;
        if (const auto lost = find_lost(name, own, read)) {
          redirect(read, *lost);
        } else if (hides_literals) {
          redirect(read, {name + ".literal", false});
        }
      }
    }
  }

  /// A batch norm may read one tensor as its scale and as its variance.
  static std::string_view statistic_at(const Read& read) {
    if (operator_of(*read.node) != "BatchNormalization" || read.position < 3) return {};
    return read.position == 3 ? "running_mean" : "running_var";
  }

  [[nodiscard]] bool is_meant(const ModuleTensors& own, const Read& read) const {
    return std::ranges::any_of(notes_.arguments(*read.node), [&](const ModuleTensor& argument) {
      return (statistic_at(read).empty() || !argument.is_parameter) &&
             std::ranges::count(own, argument.name, &ModuleTensor::name) != 0;
    });
  }

  /// The argument that has no initializer any more, and that `read` is for.
  [[nodiscard]] std::optional<ModuleTensor> find_lost(const std::string& name,
                                                      const ModuleTensors& own,
                                                      const Read& read) const {
    ModuleTensors lost = notes_.arguments(*read.node);
    std::erase_if(lost, [&](const ModuleTensor& tensor) { return kept_.contains(tensor.name); });
    const Tensor values = initializers_.at(name).get();
    const bool is_zero = bytes_of(values).find_first_not_of('\0') == std::string_view::npos;
    for (const std::string_view leaf : {statistic_at(read), leaf_of(own.front().name),
                                        std::string_view(is_zero ? "bias" : "weight")}) {
      for (const ModuleTensor& tensor : lost) {
        if (leaf_of(tensor.name) == leaf) return tensor;
      }
    }
    return lost.size() == 1 ? std::optional(lost.front()) : std::nullopt;
  }

  void redirect(const Read& read, const ModuleTensor& tensor) {
    const std::string original = read.node->input(read.position);
    std::string& name = copies_[{original, tensor.name}];
    if (name.empty()) {
      for (name = tensor.name; !taken_.insert(name).second;) name += "_";
      add_copy(name, original);
      *marks_.add_value_info() =
          ExportNotes::mark(name, initializers_.at(name), tensor.is_parameter);
    }
    read.node->set_input(read.position, name);
  }

  const Source& source_;
  ExportNotes notes_;
  onnx::ModelProto model_;
  Initializers initializers_;
  std::map<std::string, std::string> originals_;
  onnx::GraphProto marks_;
  std::set<std::string> taken_;  ///< Names of values.
  std::set<std::string> kept_;   ///< The module's tensors that have initializers.
  std::map<std::pair<std::string, std::string>, std::string> copies_;
};

}  // namespace

Separated separate_merged(const std::shared_ptr<const Source>& source) {
  return Separation(*source).finish(source);
}

}  // namespace syclone::interchange
