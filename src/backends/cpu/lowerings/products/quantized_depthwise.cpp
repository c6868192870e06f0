// Depthwise convolution of quantised images.
#include <utility>

#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/lowerings/products/passes.hpp"
#include "backends/cpu/lowerings/products/stage.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "passes/quantized.hpp"

namespace syclone::cpu {
namespace {

using ir::Value;

/// Takes the zero point off a quantised image, applies `conv` in floats, rounds, and adds the
/// result's zero point. Its operands are those of `conv`, whose weights hold both scales.
struct QuantizedDepthwiseConv final : ir::Op {
  QuantizedDepthwiseConv(ops::Conv conv, float input_zero_point, DType result,
                         std::int32_t result_zero_point)
      : conv(std::move(conv)),
        input_zero_point(input_zero_point),
        result(result),
        result_zero_point(result_zero_point) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  ops::Conv conv;
  float input_zero_point;
  DType result;
  std::int32_t result_zero_point;
};

/// `image` must outlive it.
StageTypes as_floats(const ops::Conv& conv, const ir::Type& image, const ir::Operands& operands) {
  StageTypes stage{&conv, 0};
  stage.operands.push_back(image);
  for (std::size_t index = 1; index < operands.size(); ++index)
    stage.operands.push_back(operands[index]);
  stage.result = conv.infer(stage.operands);
  return stage;
}

View round_and_shift(Emitter& emit, const View& x, float shift, DType type) {
  using Operand = ops::Expression::Operand;
  const ops::Expression expression{
      {{Fn::round, {{Operand::Kind::input, 0}}},
       {Fn::add, {{Operand::Kind::operation, 0}, {Operand::Kind::constant, 0, shift}}}}};
  View result = emit.allocate(type, x.shape());
  ops::launch_map(emit, compile(expression).value(), DType::float32, {x}, result);
  return result;
}

ir::Type QuantizedDepthwiseConv::infer(const ir::Operands& operands) const {
  const ir::Type image{DType::float32, operands[0].shape};
  return {result, as_floats(conv, image, operands).result.shape};
}

View QuantizedDepthwiseConv::lower(Lowering& lowering) const {
  Emitter& emit = lowering.emitter();
  const View image = lowering.input(0);
  const Window window = conv.sliding.window(image.shape());
  if (image.layout.size() > 0 && Separable::fits(window, image.shape().back())) {
    const ops::PendingStencil stencil(
        lowering, {StencilProblem::Kind::weighted, window, ops::Conv::depthwise_filter(lowering),
                   conv.epilogue});
    emit.launch(
        [=, from = input_zero_point, to = result_zero_point, threads = emit.target().compute_units](
            Binder& bind) { return QuantizedDepthwise{{stencil(bind), threads}, from, to}; },
        stencil.work());
    return stencil.result;
  }
  const ir::Type floats{DType::float32, lowering.operands()[0].shape};
  const StageTypes types = as_floats(conv, floats, lowering.operands());
  StageLowering stage(lowering, types,
                      round_and_shift(emit, image, -input_zero_point, DType::float32));
  return round_and_shift(emit, lower_op(conv, stage), static_cast<float>(result_zero_point),
                         result);
}

Value quantize_depthwise(const passes::Site& site, const passes::Quantizing& to) {
  const auto* conv = to.value.as<ops::Conv>();
  if (conv == nullptr || conv->uses_gemm(to.value.input(1).shape()) || to.value.node().is_fixed() ||
      conv->epilogue.has_residual || conv->epilogue.activation.kind > Activation::Kind::clamp)
    return {};
  const auto image = passes::read_quantized_term(site, to.value.input(0));
  if (!image) return {};
  std::vector<Value> operands = to.value.inputs();
  operands[0] = image->quantized;
  operands[1] = operands[1] * (image->scale * conv->epilogue.scale / to.step);
  if (conv->epilogue.has_bias) operands[2] = operands[2] / to.step;
  const Activation& activation = conv->epilogue.activation;
  const ops::EpilogueSpec epilogue{
      .has_bias = conv->epilogue.has_bias,
      .activation = {Activation::Kind::clamp, to.bound(activation.lowest),
                     to.bound(activation.highest)}};
  to.value.graph().set_origin(to.value.node().origin);
  return ir::make<QuantizedDepthwiseConv>(
      operands, ops::Conv(conv->sliding, conv->groups, epilogue),
      static_cast<float>(image->zero_point), to.type, static_cast<std::int32_t>(to.zero_point));
}

}  // namespace

ir::Graph fuse_quantized_depthwise(const ir::Graph& graph) {
  return passes::rewrite(graph, [](const passes::Site& site) {
    const auto to = passes::read_quantizing(site);
    return to ? quantize_depthwise(site, *to) : Value();
  });
}

}  // namespace syclone::cpu
