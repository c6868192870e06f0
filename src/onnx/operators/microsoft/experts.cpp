// Mixtures of experts: each token goes through the few feed-forward layers that its router picks.
#include <limits>

#include "onnx/operators/microsoft/prepacked.hpp"
#include "ops/build.hpp"
#include "ops/linalg/projection.hpp"

namespace syclone::ops {
namespace {

/// One layer of all experts, as a call has it.
struct ExpertLayer {
  Value weights;  ///< [expert, n, k], or bytes along k.
  Value bias;
  Value scales{};
  Value zeros{};
};

std::int64_t bits_of_layer(const Call& call, int number) {
  const std::int64_t bits = call.integer(concat("fc", number, "_expert_weight_bits"),
                                         call.integer("expert_weight_bits", 4));
  require(bits == 2 || bits == 4 || bits == 8, "the weights of fc", number, " have ", bits,
          " bits: expected 2, 4 or 8");
  return bits;
}

/// `x` has a row for each token and choice.
Value apply_experts(const Call& call, const ExpertLayer& layer, int number, Value x,
                    Value choices) {
  require(layer.weights.rank() == 3, "the weights of fc", number, " have the shape ",
          layer.weights.shape(), ": expected three axes");
  const Shape shape = ir::to_shape(layer.weights.shape());
  Projection op(x.dtype(), x.shape().back().value());
  op.experts = shape[0];
  Projection::Parts parts{.x = x,
                          .weights = {merge(layer.weights, 0, 2)},
                          .bias = layer.bias ? flatten(layer.bias) : Value(),
                          .choices = choices};
  if (!layer.scales) {
    require(shape[2] == op.depth && layer.weights.dtype() == x.dtype(), "the weights of fc", number,
            " are ", layer.weights.dtype(), shape, ": expected ", x.dtype(), " with rows of ",
            op.depth);
    return op.of(parts);
  }
  const std::int64_t bits = bits_of_layer(call, number);
  const std::int64_t blocks = layer.scales.rank() == 3 ? layer.scales.shape()[2].value() : 1;
  require(blocks > 0 && op.depth % blocks == 0, "the scales of fc", number, " have the shape ",
          layer.scales.shape(), ": expected blocks that divide ", op.depth);
  // Without blocks, the zero points of neighbouring rows share a byte.
  const bool shares_bytes =
      layer.zeros && layer.zeros.rank() == 2 && layer.zeros.dtype() == DType::uint8;
  parts.weights = block_operands(layer.weights, layer.scales, shares_bytes ? Value() : layer.zeros,
                                 shape[0] * shape[1], bits);
  if (shares_bytes)
    parts.weights.push_back(
        cast(reshape_to(narrow(split_bytes(layer.zeros, bits), 1, 0, shape[1]), {-1, 1}),
             layer.scales.dtype()));
  op.format = {to_int32(bits), to_int32(op.depth / blocks), bool(layer.zeros)};
  op.allows_int8 = call.integer("accuracy_level", 0) == 4 && blocks > 1;
  return op.of(parts);
}

/// `linear` is the result of a third layer, or null.
Value activate_experts(const Call& call, Value x, Value linear) {
  const std::string kind =
      choice(call, "activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  const std::int64_t fusion = call.integer("swiglu_fusion", 0);
  const float alpha = call.get("activation_alpha", 1.0F);
  const float beta = call.get("activation_beta", 0.0F);
  const float limit = call.get("swiglu_limit", std::numeric_limits<float>::infinity());
  require(!call.flag("swiglu_limit_after_activation"),
          "the attribute 'swiglu_limit_after_activation' is not supported");
  if (kind != "swiglu") {
    const Value y = kind == "relu"   ? maximum(x, like(x, 0))
                    : kind == "gelu" ? apply(Fn::gelu_tanh, {x})
                    : kind == "silu" ? x * apply(Fn::sigmoid, {x})
                                     : x;
    return linear ? y * linear : y;
  }
  require(0 <= fusion && fusion <= 2 && (fusion == 0 || !linear), "swiglu_fusion is ", fusion,
          ": expected 0 with fc3, or else 1 or 2");
  if (!linear) {
    const Value half = extent(x, -1) / 2;
    const Value pairs =
        fusion == 2 ? swap_last(split_axis(x, -1, {2, half})) : split_axis(x, -1, {half, 2});
    x = pick(pairs, pairs.rank() - 1, 0);
    linear = pick(pairs, pairs.rank() - 1, 1);
  }
  const Value gate = minimum(x, like(x, limit));
  return gate * apply(Fn::sigmoid, {gate * alpha}) *
         (clamp(linear, like(x, -limit), like(x, limit)) + beta);
}

/// `mixing`, unless it is null, has the weights of the experts in the place of the router's
/// softmax.
Value mix_experts(const Call& call, const std::array<ExpertLayer, 3>& layers, Value mixing = {}) {
  require(!call.flag("use_sparse_mixer"), "the attribute 'use_sparse_mixer' is not supported");
  require(call[0].rank() >= 2 && is_float(call[0].dtype()), "the input is ", call[0].dtype(),
          call[0].shape(), ": expected rows of floats");
  const Value x = merge(call[0], 0, call[0].rank() - 1);
  const Value router = widen(input_of_rank(call, 1, 2));
  const std::int64_t count = call.integer("k", 1);
  require(layers[0].weights.rank() == 3 && !differ(router.shape()[0], x.shape()[0]) &&
              router.shape()[1] == layers[0].weights.shape()[0] && layers[1].weights.rank() == 3 &&
              router.shape()[1] == layers[1].weights.shape()[0] &&
              (!layers[2].weights || layers[2].weights.shape() == layers[0].weights.shape()),
          "router_probs has the shape ", router.shape(),
          ": expected a row for each token, and a column for each expert of each layer");
  require(0 < count && count <= router.shape()[1].value(), "k is ", count, ": expected 1 to ",
          router.shape()[1]);

  const Value choices = cast(
      sort_positions(unsqueeze(router, {2}), call.graph.integers({count}), true), DType::int64);
  Value shares =
      invoke("GatherElements", {mixing ? widen(mixing) : invoke("Softmax", {router}), choices},
             {{"axis", std::int64_t{1}}});
  if (call.flag("normalize_routing_weights")) shares = shares / reduce(Fn::add, shares, {1});

  const Value rows = expand(unsqueeze(x, {1}), list_of(call.graph, {1, count, 1}));
  const Value linear =
      layers[2].weights ? apply_experts(call, layers[2], 3, rows, choices) : Value();
  const Value hidden =
      activate_experts(call, apply_experts(call, layers[0], 1, rows, choices), linear);
  const Value y = widen(apply_experts(call, layers[1], 2, hidden, choices));
  return reshape_like(cast(sum(y * unsqueeze(shares, {2}), {1}), x.dtype()), call[0]);
}

Value define_moe(const Call& call) {
  return mix_experts(call, {{{call[2], call[3]}, {call[4], call[5]}, {call[6], call[7]}}});
}

/// Without the attribute, each of ONNX Runtime's providers assumes its own layout. The shapes tell
/// which one a file was made for: prepacked weights are [expert, k, bytes along n].
bool are_prepacked(const Call& call, const std::array<ExpertLayer, 3>& layers) {
  const std::int64_t stated = call.integer("weights_prepacked", -1);
  if (stated >= 0) return stated > 0;
  const auto is_turned = [](const ExpertLayer& layer) {
    return layer.weights && layer.weights.shape()[1] != layer.scales.shape()[1];
  };
  if (std::ranges::any_of(layers, is_turned)) return true;
  const ir::Dim width = call[0].shape().back();
  require(layers[0].weights.shape()[1] != width || width.value() % 64 != 0 ||
              layers[1].weights.shape()[2] * (8 / bits_of_layer(call, 2)) != width,
          "square weights may be plain or prepacked for CUDA: set the attribute "
          "'weights_prepacked' to 0 or 1");
  return false;
}

Value define_quantized_moe(const Call& call) {
  choice(call, "quant_type", {"int"});

  for (const char* name : {"block_size", "fc3_expert_weight_bits"})
    call.ignore(name);  // The tensors tell.
  require(call[3] && call[6] && bool(call[8]) == bool(call[9]),
          "each layer's weights need their scales");
  std::array<ExpertLayer, 3> layers{{{call[2], call[4], call[3], call[11]},
                                     {call[5], call[7], call[6], call[12]},
                                     {call[8], call[10], call[9], call[13]}}};
  for (const ExpertLayer& layer : layers)
    require(!layer.weights || (layer.weights.rank() == 3 && layer.scales.rank() >= 2),
            "expected weights with three axes, and scales with two or three");
  if (are_prepacked(call, layers)) {
    for (int number = 1; number <= (call[8] ? 3 : 2); ++number) {
      auto& [weights, bias, scales, zeros] = layers[number - 1];
      const Shape shape = ir::to_shape(weights.shape());
      weights = reshape_to(undo_prepacking(weights, shape[1], bits_of_layer(call, number), true),
                           {shape[0], extent(scales, 1), -1});
    }
  }
  return mix_experts(call, layers, call[14]);
}

[[maybe_unused]] const bool has_expert_operators = ir::register_operators({
    {"com.microsoft.MoE", define_moe, MaxInputs{8}},
    {"com.microsoft.QMoE", define_quantized_moe, MaxInputs{15}},
});

}  // namespace
}  // namespace syclone::ops
