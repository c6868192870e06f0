#include "onnx/training/uses.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "core/error.hpp"
#include "ir/program.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/training/exporters.hpp"

namespace syclone::interchange {
namespace {

/// A letter for each input, of which the last goes for the rest: a `f`actor, an `e`mbedding, a
/// `s`cale, a `b`ias, a `t`erm, a setting (-), or what the result is a `v`iew of.
std::string_view roles_of(const std::string& op_type) {
  static const auto table = [] {
    std::map<std::string_view, std::string_view> roles;
    const auto add = [&](std::string_view letters, std::initializer_list<const char*> names) {
      for (const char* name : names) roles.emplace(name, letters);
    };
    add("v-", {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze",
               "Unsqueeze", "Expand", "Tile", "Slice", "Split"});
    add("ffb", {"MatMul", "FusedMatMul", "Gemm", "FusedGemm"});
    add("f", {"Einsum"});
    add("tfbt", {"Conv", "FusedConv", "ConvTranspose"});
    add("tftbt", {"DeformConv"});
    add("tffb-ttf", {"RNN", "GRU", "LSTM"});
    add("e-", {"Gather"});
    add("tsb-", {"BatchNormalization", "InstanceNormalization", "GroupNormalization", "PRelu",
                 "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"});
    add("ttsb", {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"});
    add("tb", {"BiasGelu", "FastGelu"});
    add("ttt-", {"GroupQueryAttention"});
    add("t-", {"Clip", "Pad", "Dropout", "Resize", "Upsample", "RoiAlign", "RotaryEmbedding",
               "QuantizeLinear", "MatMulNBits", "STFT", "NegativeLogLikelihoodLoss",
               "SoftmaxCrossEntropyLoss"});
    add("-", {"Shape", "Size", "Range", "OneHot", "Equal", "Less", "LessOrEqual", "Greater",
              "GreaterOrEqual", "NonMaxSuppression", "DequantizeLinear", "QLinearConv",
              "QLinearMatMul"});
    return roles;
  }();
  const auto found = table.find(op_type);
  return found == table.end() ? "t" : found->second;
}

WeightRole role_for(char letter) {
  switch (letter) {
    case 'f': return WeightRole::factor;
    case 'e': return WeightRole::embedding;
    case 's': return WeightRole::scale;
    case 'b': return WeightRole::bias;
    case 't': return WeightRole::term;
    default: return WeightRole::setting;
  }
}

/// What is known of a value.
struct Known {
  WeightUse* weight = nullptr;  ///< That it is a view of.
  Shape shape{};                ///< Of that weight.
  bool is_unread = false;       ///< It is that weight as the module held it.
  bool is_product = false;
  bool is_input = false;  ///< But for views, shifts and scales.
  bool is_centred = false;
  bool is_image = false;

  [[nodiscard]] bool is_vector() const {
    return weight != nullptr && !shape.empty() && std::ranges::max(shape) == element_count(shape);
  }
};

class Walk {
 public:
  using Scope = std::unordered_map<std::string, Known>;

  explicit Walk(const Source& source) : source_(source) {}

  /// Subgraphs share the scope around them, whose names they cannot reuse.
  void visit(const Nodes& nodes, Scope& scope, int depth) {
    ir::check_depth(depth);
    for (const onnx::NodeProto& node : nodes) {
      require(++count_ <= max_nodes, "the model is past the limit of ", max_nodes, " nodes");
      std::vector<Known> inputs;
      for (const std::string& name : node.input()) {
        const Known& input = inputs.emplace_back(scope[name]);
        if (!input.is_unread) continue;
        if (std::string module = module_of(node); !module.empty())
          input.weight->modules.insert(std::move(module));
      }
      if (const onnx::FunctionProto* function = source_.local_function(node)) {
        call(*function, node, inputs, scope, depth);
        continue;
      }
      const Known result = apply(node, inputs);
      for (const auto& attribute : node.attribute()) {
        if (!attribute.has_g()) continue;
        visit(attribute.g().node(), scope, depth + 1);
        for (const auto& output : attribute.g().output())
          note(scope[output.name()], WeightRole::term);
      }
      for (const std::string& name : node.output()) {
        if (!name.empty()) scope[name] = result;
      }
    }
  }

  static void note(const Known& value, WeightRole role) {
    if (value.weight != nullptr) value.weight->role = std::max(value.weight->role, role);
  }

  bool has_batch_norms = false;

 private:
  static constexpr int max_nodes = 1'000'000;

  void call(const onnx::FunctionProto& function, const onnx::NodeProto& node,
            const std::vector<Known>& inputs, Scope& scope, int depth) {
    Scope inner;
    for (int index = 0; index < std::min(function.input_size(), node.input_size()); ++index)
      inner[function.input(index)] = inputs[index];
    visit(function.node(), inner, depth + 1);
    for (int index = 0; index < std::min(function.output_size(), node.output_size()); ++index) {
      if (!node.output(index).empty()) scope[node.output(index)] = inner[function.output(index)];
    }
  }

  Known apply(const onnx::NodeProto& node, const std::vector<Known>& inputs) {
    const std::string& type = node.op_type();
    has_batch_norms = has_batch_norms || type == "BatchNormalization";
    if (inputs.empty()) return {};
    if (inputs.size() == 2 && (type == "Add" || type == "Sub" || type == "Mul" || type == "Div"))
      return apply_arithmetic(type, inputs[0], inputs[1]);
    const std::string_view letters = type != "Attention"       ? roles_of(type)
                                     : domain_of(node).empty() ? "t"
                                                               : "tfbt";
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const WeightRole role = role_for(letters[std::min(index, letters.size() - 1)]);
      const bool is_literal = inputs[index].shape.empty() && type != "PRelu";
      note(inputs[index], is_literal ? std::min(role, WeightRole::term) : role);
    }
    if (letters.front() != 'v') return {.is_product = letters.find('f') != std::string_view::npos};
    Known view = inputs.front();
    view.is_unread = view.is_unread && type == "Identity";
    return view;
  }

  /// Converters write (x - mean) / deviation with a product too, as a first layer might scale x.
  static Known apply_arithmetic(const std::string& type, const Known& a, const Known& b) {
    constexpr std::int64_t max_colours = 4;
    const Known& data = a.weight == nullptr ? a : b;
    const Known& operand = a.weight == nullptr ? b : a;
    const bool inverts = type == "Sub" || type == "Div";
    const bool scales_input =
        data.is_input && operand.is_vector() &&
        (inverts ? a.is_input
                 : (data.is_image && element_count(operand.shape) <= max_colours) ||
                       (data.is_centred && type == "Mul"));
    const bool is_bias = type == "Add" && data.is_product && operand.is_vector();
    note(data, WeightRole::term);
    note(operand, scales_input ? WeightRole::input_scaling
                  : is_bias    ? WeightRole::bias
                               : WeightRole::term);
    if (!data.is_input || operand.is_input) return {};
    return {.is_input = scales_input || operand.shape.empty(),
            .is_centred = type == "Sub" && scales_input,
            .is_image = data.is_image};
  }

  const Source& source_;
  int count_ = 0;
};

/// TorchScript leaves out the modules that a call skips, as in `self.bert.encoder(x)`. The weights
/// that have kept their names tell what those were.
void complete_modules(WeightUses& uses) {
  const auto root_of = [](const std::string& path) { return path.substr(0, path.find('.')); };
  std::map<std::string, std::set<std::string>> prefixes;
  for (const auto& [name, use] : uses.weights) {
    const std::string owner = "." + name.substr(0, name.rfind('.'));
    for (const std::string& module : use.modules) {
      if (owner.ends_with("." + module))
        prefixes[root_of(module)].insert(owner.substr(1, owner.size() - module.size() - 1));
    }
  }
  for (auto& [name, use] : uses.weights) {
    for (const std::string& module : std::set(use.modules)) {
      const std::set<std::string>& found = prefixes[root_of(module)];
      if (found.size() == 1) use.modules.insert(*found.begin() + module);
    }
  }
}

}  // namespace

WeightUses find_weight_uses(const Source& source) {
  const onnx::GraphProto& graph = source.model.graph();
  const ExportNotes notes(source);
  WeightUses uses;
  Walk::Scope scope;
  for (const auto& input : graph.input()) {
    scope[input.name()] = {.is_input = true,
                           .is_image = input.type().tensor_type().shape().dim_size() >= 4};
  }
  for (const auto& [name, tensor] : source.initializers) {
    scope[name] = {};
    if (!is_float(tensor.dtype())) continue;
    WeightUse& use = uses.weights[name];
    use.provenance = notes.provenance(name);
    for (const auto& origin : notes.sources(name)) use.sources.insert(origin.name);
    scope[name] = {&use, tensor.shape(), true};
  }
  Walk walk(source);
  walk.visit(graph.node(), scope, 0);
  for (const auto& result : graph.output()) Walk::note(scope[result.name()], WeightRole::term);
  uses.has_batch_norms = walk.has_batch_norms;
  if (notes.is_from_torchscript()) complete_modules(uses);
  return uses;
}

std::set<std::string> find_needed(const Source& source, std::size_t output) {
  const onnx::GraphProto& graph = source.model.graph();
  std::set<std::string> needed{graph.output(static_cast<int>(output)).name()};
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const onnx::NodeProto& node : graph.node() | std::views::reverse) {
    if (std::ranges::none_of(node.output(), is_needed)) continue;
    for (std::string& name : names_read(node)) needed.insert(std::move(name));
  }
  return needed;
}

}  // namespace syclone::interchange
