#include "passes/storage.hpp"

#include "ops/elementwise/elementwise.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/linalg/product.hpp"
#include "ops/linalg/projection.hpp"
#include "ops/movement/view.hpp"
#include "ops/nn/batch_norm.hpp"
#include "ops/nn/group_norm.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/training/update.hpp"

namespace syclone::passes {

namespace {

bool is_cast(const ir::Node& node) {
  const auto* op = node.as<ops::Elementwise>();
  return op != nullptr && op->fn == Fn::identity;
}

/// Whether it is the main one of an op's results, whose storage is that of the op's node.
bool is_main_item(const ir::Graph& graph, const ir::Node& node) {
  const auto* item = node.as<ir::Item>();
  if (item == nullptr || item->index != 0) return false;
  const ir::Node& whole = graph[node.inputs[0]];
  return whole.op->factors() > 0 || whole.as<ops::NormGradient>() != nullptr ||
         whole.as<ops::BatchNormGradient>() != nullptr;
}

/// The operand of which a node only zeroes some elements, as the gradient of a ReLU does.
std::optional<ir::NodeId> find_masked(const ir::Node& node) {
  const auto* chain = node.as<ops::Chain>();
  const bool masks = chain != nullptr && chain->program.length == 2 && node.inputs.size() == 2 &&
                     chain->program.steps[1].fn == Fn::when;
  return masks ? std::optional(node.inputs[1]) : std::nullopt;
}

bool widens_half(const ir::Graph& graph, const ir::Node& node) {
  const auto* chain = node.as<ops::Chain>();
  return chain != nullptr && node.inputs.size() == 1 && is_half(graph[node.inputs[0]].type.dtype) &&
         std::ranges::all_of(chain->program.steps,
                             [](const auto& step) { return step.fn == Fn::identity; });
}

bool is_norm(const ir::Node& node) {
  return node.as<ops::GroupNorm>() != nullptr || node.as<ops::BatchStatistics>() != nullptr ||
         node.as<ops::BatchNormGradient>() != nullptr || node.as<ops::NormGradient>() != nullptr ||
         (node.as<ops::Normalize>() != nullptr && node.op->keeps_magnitude());
}

/// Which values reach an output, or an op that can magnify them, with no product or norm between.
std::vector<bool> find_exposed(const ir::Graph& graph, const std::vector<int>& uses) {
  std::vector<bool> is_exposed(graph.size());
  for (const ir::Port& output : graph.outputs()) is_exposed[output.node] = true;
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (uses[id] == 0 || node.op->factors() > 0 || is_norm(node)) continue;
    // The other results of a norm's gradient are sums, which it takes before it rounds.
    if (node.as<ir::Item>() != nullptr && is_norm(graph[node.inputs[0]]) &&
        (!is_main_item(graph, node) || !is_exposed[id]))
      continue;
    if (!is_exposed[id] && (node.op->only_moves() || node.op->keeps_magnitude())) continue;
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (node.op->role(operand) == ir::Role::data) is_exposed[node.inputs[operand]] = true;
    }
  }
  return is_exposed;
}

}  // namespace

bool multiplies_by_itself(const ir::Graph& graph, const ir::Node& node) {
  const auto origin = [&](ir::NodeId id) {
    while (ops::is_reshaping(graph[id]) || graph[id].as<ops::Transpose>() != nullptr)
      id = graph[id].inputs[0];
    return id;
  };
  return node.as<ops::Product>() != nullptr && origin(node.inputs[0]) == origin(node.inputs[1]);
}

std::vector<bool> find_read_both_ways(const ir::Graph& graph) {
  const auto source_of = [&](ir::NodeId id) {
    return graph[id].as<ops::Transpose>() != nullptr ? graph[id].inputs[0] : id;
  };
  constexpr int both = 3;
  std::vector<int> ways(graph.size());
  const std::vector<int> uses = graph.use_counts();
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 || graph[id].is_fixed() || graph[id].as<ops::Product>() == nullptr) continue;
    const ir::NodeId right = graph[id].inputs[1];
    if (graph[right].type.rank() == 2) ways[source_of(right)] |= source_of(right) == right ? 1 : 2;
  }
  std::vector<bool> found(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) found[id] = ways[source_of(id)] == both;
  return found;
}

Storage::Storage(const Target& target, Precision precision)
    : half_storage_(target.prefers().half_storage), precision_(precision) {
  const DType wanted = precision == Precision::fp16 ? DType::float16 : DType::bfloat16;
  if (precision >= Precision::fp16 && target.prefers().gains_from(wanted)) narrow_type_ = wanted;
}

Storage::Storage(const ir::Graph& graph, const Target& target, Precision precision)
    : Storage(target, precision) {
  read_both_ways_ = find_read_both_ways(graph);
  uses_ = graph.use_counts();
  // Elsewhere products convert their own factors.
  if (half_storage_ != HalfStorage::preferred || !is_half(narrow_type_)) return;

  // What a value ends up as, seen through the ops that only move it.
  std::vector<bool> is_factor(graph.size());
  std::vector<bool> stays_wide(graph.size());
  for (const ir::Port& output : graph.outputs()) stays_wide[output.node] = true;
  const std::vector<int> uses = graph.use_counts();
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (uses[id] == 0) continue;
    if (const int factors = node.op->factors(); factors > 0) {
      for (int operand = 0; operand < factors; ++operand) is_factor[node.inputs[operand]] = true;
    } else if (node.as<ops::Updates>() != nullptr) {
      for (const ir::NodeId input : node.inputs) stays_wide[input] = true;
    } else if (node.as<ops::Deposit>() != nullptr ||
               (!is_float(node.type.dtype) && is_cast(node))) {
      // Optimizers need all digits, and quantised operators rely on exact sums of integers.
      stays_wide[node.inputs[0]] = true;
    } else if (is_main_item(graph, node) || node.op->only_moves()) {
      if (is_factor[id]) is_factor[node.inputs[0]] = true;
      if (stays_wide[id]) stays_wide[node.inputs[0]] = true;
    } else if (is_factor[id] && !stays_wide[id] && node.op->joined_axis()) {
      for (const ir::NodeId part : node.inputs) is_factor[part] = true;
    }
  }

  const std::vector<bool> is_exposed = find_exposed(graph, uses);
  // What has lost its digits gains nothing from being stored wide again.
  const auto follows_narrow = [&](ir::NodeId id) {
    const ir::Node& node = graph[id];
    const auto is_narrow = [&](ir::NodeId input) -> bool { return narrowed_[input]; };
    const auto is_wide = [&](ir::NodeId input) {
      return !narrowed_[input] && graph[input].stage == ir::Stage::run &&
             is_float(graph[input].type.dtype) && graph[input].type.rank() > 1;
    };
    // A 16-bit model's own stream, where the type has the range for it.
    if (widens_half(graph, node)) return narrow_type_ == DType::bfloat16;
    const bool only_mixes = node.op->keeps_magnitude() && node.as<ops::Chain>() == nullptr;
    if (only_mixes && std::ranges::all_of(node.inputs, is_narrow)) return true;
    return node.op->keeps_magnitude() && !is_exposed[id] &&
           std::ranges::any_of(node.inputs, is_narrow) &&
           std::ranges::none_of(node.inputs, is_wide);
  };

  narrowed_.resize(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.type.dtype != DType::float32 || node.is_fixed() || node.inputs.empty() ||
        stays_wide[id] || multiplies_by_itself(graph, node))
      continue;
    if (node.op->only_moves() || (is_main_item(graph, node) && narrowed_[node.inputs[0]])) {
      narrowed_[id] = narrowed_[node.inputs[0]];
    } else if (const auto* product = node.as<ops::Product>();
               product != nullptr && !is_factor[id]) {
      // A residual stream that is wide stays wide, or its rounding errors would add up.
      narrowed_[id] = !product->epilogue.has_residual ||
                      narrowed_[node.inputs[product->epilogue.operand_count() - 1]];
    } else if (const auto* projection = node.as<ops::Projection>();
               projection != nullptr && !is_factor[id]) {
      narrowed_[id] =
          !projection->has_residual || narrowed_[node.inputs[projection->residual_at()]];
    } else {
      const auto masked = find_masked(node);
      narrowed_[id] = is_factor[id] || (masked && narrowed_[*masked]) || follows_narrow(id);
    }
  }
}

DType Storage::of(const ir::Graph& graph, ir::NodeId id) const {
  const ir::Node& node = graph[id];
  if (id < std::ssize(narrowed_) && narrowed_[id]) return narrow_type_;
  // Element-wise kernels can always write 16-bit floats, as casts must.
  const bool is_map = node.as<ops::Elementwise>() != nullptr || node.as<ops::Chain>() != nullptr;
  const bool widened =
      is_half(node.type.dtype) &&
      ((half_storage_ == HalfStorage::widened && !is_map) || multiplies_by_itself(graph, node));
  return widened ? DType::float32 : node.type.dtype;
}

DType Storage::factor_type(DType type) const {
  if (!ops::computes_in_float(type)) return type;
  return half_storage_ == HalfStorage::preferred && is_half(type) ? type : narrow_type_;
}

}  // namespace syclone::passes
