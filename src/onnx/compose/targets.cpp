#include "onnx/compose/targets.hpp"

#include <algorithm>
#include <regex>

#include "core/error.hpp"
#include "core/glob.hpp"
#include "onnx/training/exporters.hpp"
#include "onnx/training/uses.hpp"

namespace syclone::interchange {
namespace {

/// The longest of the paths that the node and the weight have kept.
std::string name_module(const onnx::NodeProto& node, const std::string& weight,
                        const WeightUses& uses) {
  std::string module = module_of(node);
  std::set<std::string> paths;
  if (const auto use = uses.weights.find(weight); use != uses.weights.end())
    paths = use->second.modules;
  if (weight.ends_with(".weight")) paths.insert(weight.substr(0, weight.rfind('.')));
  for (const std::string& path : paths) {
    if (module.empty() || path.ends_with("." + module)) module = path;
  }
  return module.empty() ? weight : module;
}

/// A pattern may leave out a path's start or end, and need not know how a model spells attention.
bool is_named_by(const std::string& module, const std::string& pattern) {
  std::string spelt_out = module;
  if (const std::size_t at = module.find("attn"); at != std::string::npos)
    spelt_out.replace(at, std::string_view("attn").size(), "attention");
  return std::ranges::any_of(std::array{module, spelt_out}, [&](const std::string& path) {
    return matches_glob(concat("*.", pattern, ".*"), concat(".", path, "."));
  });
}

/// The modules, with one line for all layers.
std::vector<std::string> summarise(const std::map<std::string, std::string>& modules) {
  constexpr std::size_t max_listed = 12;
  const std::regex number(R"(\b\d+\b)");
  std::set<std::string> kinds;
  for (const auto& [weight, module] : modules)
    kinds.insert(std::regex_replace(module, number, "*"));
  std::vector<std::string> listed(kinds.begin(), kinds.end());
  if (listed.size() > max_listed) {
    listed.resize(max_listed);
    listed.emplace_back("...");
  }
  return listed;
}

}  // namespace

std::map<std::string, std::string> find_targets(const Source& source,
                                                const std::vector<std::string>& patterns) {
  Edit edit(source);
  const Layers layers(edit);
  const WeightUses uses = find_weight_uses(source);
  std::map<std::string, std::string> all;
  std::set<std::string> modules;
  std::set<std::string> last_weights;
  for_each_graph(edit.graph(), [&](const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      const auto linear = layers.as_linear(node);
      if (linear && !all.contains(linear->weight))
        all[linear->weight] = claim_name(modules, name_module(node, linear->weight, uses));
    }
    if (graph.output().empty()) return;
    if (const auto last = layers.last(graph.output(0).name()))
      last_weights.insert(last->second.weight);
  });
  require(!all.empty(), "the model has no MatMul, Gemm or MatMulNBits with a weight");

  std::map<std::string, std::string> chosen;
  for (const std::string& pattern : patterns) {
    std::map<std::string, std::string> found = all;
    std::erase_if(found, [&](const auto& entry) {
      return modules.contains(pattern) ? entry.second != pattern
                                       : !is_named_by(entry.second, pattern);
    });
    require(!found.empty(), "no product's module matches the target '", pattern,
            "': the model has ", summarise(all));
    chosen.merge(found);
  }
  if (!patterns.empty()) return chosen;
  std::erase_if(all, [&](const auto& entry) { return last_weights.contains(entry.first); });
  require(!all.empty(), "the model's only product is its last layer, which targets must name");
  return all;
}

}  // namespace syclone::interchange
