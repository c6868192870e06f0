#include "train/parameters/selection.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "core/error.hpp"
#include "core/glob.hpp"
#include "onnx/compose/adapters.hpp"

namespace syclone::train {
namespace {

using Names = std::set<std::string>;

/// What patterns may call each weight: its name, its name in the module, and the modules around it.
class Aliases {
 public:
  Aliases(const interchange::WeightUses& uses, const Ties& ties) {
    for (const auto& [name, use] : uses.weights) {
      Names& own = names_[name] = use.sources;
      own.insert(name);
      std::string_view leaf = use.role == interchange::WeightRole::bias ? "bias" : "weight";
      if (!use.sources.empty()) {
        leaf = interchange::leaf_of(*use.sources.begin());
      } else if (!interchange::is_generated(name)) {
        leaf = interchange::leaf_of(name);
      }
      for (const std::string& module : use.modules) own.insert(concat(module, ".", leaf));
    }
    for (const auto& [copy, tie] : ties)
      names_[tie.original].insert(names_[copy].begin(), names_[copy].end());
    for (const auto& [copy, tie] : ties) names_[copy] = names_[tie.original];
  }

  [[nodiscard]] Names find(std::string_view option, const std::string& pattern) const {
    const std::string within = pattern + ".*";
    const bool is_module = pattern.find_first_of("*?") == std::string::npos;
    Names found;
    for (const auto& [name, aliases] : names_) {
      if (std::ranges::any_of(aliases, [&](const std::string& alias) {
            return matches_glob(pattern, alias) || (is_module && matches_glob(within, alias));
          }))
        found.insert(name);
    }
    if (found.empty()) {
      fail("no weight's name matches the ", option, " pattern '", pattern,
           "', nor does a module's: ", advise(pattern));
    }
    return found;
  }

 private:
  /// What there is at the depth at which the pattern goes astray.
  [[nodiscard]] std::string advise(const std::string& pattern) const {
    constexpr std::size_t max_listed = 12;
    Names options;
    for (std::string prefix = pattern; options.empty() && !prefix.empty();) {
      prefix.pop_back();
      prefix.resize(prefix.rfind('.') + 1);
      for (const auto& [name, aliases] : names_) {
        for (const std::string& alias : aliases) {
          if (matches_glob(concat("*.", pattern), alias))
            return concat("it must match from the start, as '*.", pattern, "' does '", alias, "'");
          if (!alias.starts_with(prefix) ||
              (aliases.size() > 1 && interchange::is_generated(alias)))
            continue;
          const std::size_t end = alias.find('.', prefix.size());
          options.insert(end == std::string::npos ? alias : alias.substr(0, end) + ".*");
        }
      }
    }
    std::vector<std::string> listed(options.begin(), options.end());
    std::ranges::stable_partition(listed, [](const auto& name) { return name.ends_with('*'); });
    if (listed.size() > max_listed) {
      listed.resize(max_listed);
      listed.emplace_back("...");
    }
    return concat("the model has ", listed);
  }

  std::map<std::string, Names> names_;
};

}  // namespace

Selection::Selection(const interchange::Source& source, const TrainerOptions& options) {
  const interchange::Initializers& initializers = initializers_of(source);
  const interchange::WeightUses uses = find_weight_uses(source);
  require(options.batch_statistics != true || uses.has_batch_norms,
          "batch_statistics is set, but the model has no batch norms. An export for inference "
          "folds them into its convolutions: export it in training mode");
  Names parameters;
  for (const auto& [name, use] : uses.weights) {
    if (is_parameter(name, use, initializers.at(name))) parameters.insert(name);
  }
  ties = find_ties(parameters, uses, initializers);

  const Aliases aliases(uses, ties);
  Names allowed;
  Names forced;
  for (const std::string& pattern : options.trainable) {
    const Names found = aliases.find("trainable", pattern);
    allowed.insert(found.begin(), found.end());
    // "encoder.*" does not mean the encoder's mask, but "encoder.mask" does.
    if (std::ranges::none_of(found, [&](const auto& name) { return parameters.contains(name); }))
      forced.insert(found.begin(), found.end());
  }
  if (options.trainable.empty()) allowed = interchange::find_adapted_weights(source);
  for (const std::string& pattern : options.frozen)
    left_alone.merge(aliases.find("frozen", pattern));

  for (const auto& [name, use] : uses.weights) {
    if (!allowed.empty() && !allowed.contains(name)) left_alone.insert(name);
    if (!parameters.contains(name) && !forced.contains(name)) {
      constants.insert(name);
    } else if (!left_alone.contains(name)) {
      trained.insert(name);
      expanded_axes[name] = find_expanded_axes(use, initializers.at(name));
    }
  }
}

}  // namespace syclone::train
