// The fused operators of the com.microsoft domain, other than attention. They are taken apart here,
// and the passes fuse them again.
#include <algorithm>
#include <array>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Value plus(Value x, Value addend) { return addend ? x + addend : x; }

Value activate(Value x, const std::string& name,
               const std::map<std::string, ir::Attribute>& attributes) {
  constexpr auto known =
      std::to_array<std::string_view>({"Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid",
                                       "HardSwish", "Elu", "Selu", "Softplus"});
  require(std::ranges::count(known, name) != 0, "the activation '", name, "' is not supported");
  return invoke(name, {x}, attributes);
}

Value define_fused_conv(const Call& call) {
  const Value y = plus(delegate(call, "Conv", {call[0], call[1], call[2]}).front(), call[3]);
  if (!call.has("activation")) return y;
  auto parameters = call.get("activation_params", std::vector<float>());
  const auto& name = call.get<std::string>("activation");
  const std::size_t count = name == "Clip" || name == "HardSigmoid" ? 2
                            : name == "LeakyRelu" || name == "Elu"  ? 1
                                                                    : 0;
  require(parameters.size() >= count, name, " needs ", count, " activation_params, but has ",
          parameters.size());
  parameters.resize(2);
  if (name == "Clip") return clamp(y, like(y, parameters[0]), like(y, parameters[1]));
  if (count == 0) return activate(y, name, {});
  return activate(y, name, {{"alpha", parameters[0]}, {"beta", parameters[1]}});
}

Value define_fused_gemm(const Call& call) {
  std::map<std::string, ir::Attribute> parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (call.has("activation_" + name)) parameters[name] = call.get<float>("activation_" + name);
  }
  call.ignore("beta");
  return activate(delegate(call, "Gemm", call.inputs).front(), call.get<std::string>("activation"),
                  parameters);
}

Value define_fused_matmul(const Call& call) {
  const auto factor = [&](Value x, const std::string& side) {
    if (call.flag("transBatch" + side)) x = move_axis(x, 0, -2);
    return call.flag("trans" + side) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value y = matmul(factor(call[0], "A"), factor(call[1], "B"));
  const float alpha = call.get("alpha", 1.0F);
  return alpha == 1 ? y : y * alpha;
}

/// The outputs between the result and the sum serve training, and are left out.
auto skip_normalization(const char* normalization, std::size_t bias) {
  return [=](const Call& call) {
    const Value total = plus(call[0], call[bias]) + call[1];
    const Value y = invoke(normalization, {total, call[2], bias == 4 ? call[3] : Value()},
                           {{"epsilon", call.get("epsilon", 1e-12F)}});
    return std::vector<Value>{y, {}, {}, total};
  };
}

std::vector<Value> define_embed_layer_norm(const Call& call) {
  call.ignore("mask_index_type");
  const Value tokens = input_of_rank(call, 0, 2);
  Value total = gather(call[2], tokens, 0) +
                gather(call[3], call[8] ? call[8] : positions_along(tokens, 1), 0);
  if (call[1]) total = total + gather(call[4], call[1], 0);
  const Value lengths = call[7] ? sum(cast(equal(call[7], like(call[7], 1)), DType::int32), {1})
                                : filled(call.graph, 0, DType::int32, {extent(tokens, 0)});
  return {invoke("LayerNormalization", {total, call[5], call[6]},
                 {{"epsilon", call.get("epsilon", 1e-12F)}}),
          lengths, total};
}

Value define_bias_split_gelu(const Call& call) {
  const Value halves = split_axis(call[0] + call[1], -1, {2, extent(call[0], -1) / 2});
  return pick(halves, -2, 0) * invoke("Gelu", {pick(halves, -2, 1)});
}

Value define_bias_softmax(const Call& call) {
  call.ignore("is_inner_broadcast");  // The shapes say the same.
  const Value x = call[0] + call[1];
  const std::int64_t axis = normalize_axis(call.integer("axis", 1), x.rank());
  return reshape_like(invoke("Softmax", {merge(x, axis, x.rank())}), x);
}

Value define_gemm_fast_gelu(const Call& call) {
  return invoke("com.microsoft.FastGelu", {matmul(call[0], call[1]), call[2]});
}

[[maybe_unused]] const bool has_fused_operators = ir::register_operators({
    {"com.microsoft.BiasGelu", [](const Call& call) { return invoke("Gelu", {call[0] + call[1]}); },
     MaxInputs{2}},
    {"com.microsoft.BiasAdd", [](const Call& call) { return call[0] + call[1] + call[2]; },
     MaxInputs{3}},
    {"com.microsoft.BiasSoftmax", define_bias_softmax, MaxInputs{2}},
    {"com.microsoft.BiasSplitGelu", define_bias_split_gelu, MaxInputs{2}},
    {"com.microsoft.EmbedLayerNormalization", define_embed_layer_norm, MaxInputs{9}},
    {"com.microsoft.FastGelu",
     [](const Call& call) {
       return invoke("Gelu", {plus(call[0], call[1])}, {{"approximate", "tanh"}});
     },
     MaxInputs{2}},
    {"com.microsoft.FusedConv", define_fused_conv, MaxInputs{4}},
    {"com.microsoft.FusedGemm", define_fused_gemm, MaxInputs{3}},
    {"com.microsoft.FusedMatMul", define_fused_matmul, MaxInputs{2}},
    {"com.microsoft.Gelu", [](const Call& call) { return invoke("Gelu", {call[0]}); },
     MaxInputs{1}},
    {"com.microsoft.GemmFastGelu", define_gemm_fast_gelu, MaxInputs{3}},
    {"com.microsoft.QuickGelu",
     [](const Call& call) {
       return call[0] * apply(Fn::sigmoid, {call[0] * call.get("alpha", 1.702F)});
     },
     MaxInputs{1}},
    {"com.microsoft.SkipLayerNormalization", skip_normalization("LayerNormalization", 4),
     MaxInputs{5}},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization("RMSNormalization", 3),
     MaxInputs{4}},
});

}  // namespace
}  // namespace syclone::ops
