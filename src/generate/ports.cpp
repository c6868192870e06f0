#include "generate/ports.hpp"

#include <algorithm>
#include <map>
#include <string_view>

namespace syclone::generate {
namespace {

std::optional<std::size_t> position_of(std::string_view name,
                                       const std::vector<TensorInfo>& ports) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  return found == ports.end() ? std::nullopt : std::optional<std::size_t>(found - ports.begin());
}

/// The output that is named like this input, with "present" for "past".
std::optional<std::size_t> find_present(const std::string& name,
                                        const std::vector<TensorInfo>& outputs) {
  for (const std::string_view past : {"past_key_values", "past"}) {
    const std::size_t at = name.find(past);
    if (at == std::string::npos) continue;
    if (const auto found =
            position_of(std::string(name).replace(at, past.size(), "present"), outputs))
      return found;
  }
  return std::nullopt;
}

}  // namespace

Ports::Ports(const ir::Model& model) {
  static const std::map<std::string_view, Role> known{{"input_ids", Role::ids},
                                                      {"decoder_input_ids", Role::ids},
                                                      {"attention_mask", Role::mask},
                                                      {"decoder_attention_mask", Role::mask},
                                                      {"position_ids", Role::positions},
                                                      {"cache_position", Role::cache_positions},
                                                      {"token_type_ids", Role::token_types},
                                                      {"num_logits_to_keep", Role::logit_count},
                                                      {"use_cache_branch", Role::use_cache}};
  for (const TensorInfo& input : model.inputs) {
    require(input.has_shape && !input.is_sequence && !input.is_optional, "input '", input.name,
            "' is no tensor of a known rank");
    const auto named = known.find(input.name);
    const auto present = find_present(input.name, model.outputs);
    if (present) links.push_back({*present, roles.size()});
    roles.push_back(present ? Role::state : named != known.end() ? named->second : Role::context);
  }
  require(std::ranges::count(roles, Role::ids) == 1,
          "the model is no decoder: it needs one input named 'input_ids'");
  const auto found = position_of("logits", model.outputs);
  require(found.has_value(), "the model is no decoder: it has no output named 'logits'");
  logits = *found;
  require(!links.empty(),
          "the model has no cache: export it with its past keys and values, as inputs named "
          "'past...' and outputs named 'present...'");
}

bool Ports::fit(const ir::Model& model) {
  return (position_of("input_ids", model.inputs) ||
          position_of("decoder_input_ids", model.inputs)) &&
         position_of("logits", model.outputs) &&
         std::ranges::any_of(model.inputs, [&](const TensorInfo& input) {
           return find_present(input.name, model.outputs).has_value();
         });
}

runtime::Flags Ports::flags(bool uses_cache) const {
  const auto found = std::ranges::find(roles, Role::use_cache);
  return found == roles.end() ? runtime::Flags{}
                              : runtime::Flags{{found - roles.begin(), uses_cache}};
}

runtime::StepInputs Ports::sample(const ir::Model& model, std::int64_t length) const {
  runtime::StepInputs inputs;
  for (auto role = roles.begin(); const TensorInfo& input : model.inputs) {
    Shape shape(input.shape.size(), 1);
    if (*role == Role::mask && !shape.empty()) shape.back() = length;
    if (*role == Role::state && shape.size() > 2) shape[2] = length - 1;
    inputs.tensors.push_back(Tensor::empty(input.dtype, shape));
    ++role;
  }
  return inputs;
}

}  // namespace syclone::generate
