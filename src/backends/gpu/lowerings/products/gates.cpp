// A squeeze-and-excitation gate scales each image's channels before a pointwise convolution. Where
// images have many pixels, it is cheaper to give each image a scaled copy of the weights.
#include <vector>

#include "backends/gpu/kernel_set.hpp"
#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/conv.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::gpu {
namespace {

using ir::Value;

Value gate_weights(const passes::Site& site, const ops::Conv& conv, Value image, Value gate) {
  const ir::Dims& shape = site.node().type.shape;
  const ir::Dim pixels = product(std::span(shape).subspan(1, shape.size() - 2));
  ir::Dims per_image(shape.size(), 1);
  per_image.front() = shape.front();
  per_image.back() = site.operands()[0].shape().back();
  if (image.shape() != site.operands()[0].shape() || gate.shape() != per_image ||
      !(pixels - shape.back() * 2).is_nonnegative() || !ops::can_reshape_to(shape))
    return {};
  const auto as_rows = [](Value x) { return ops::merge(x, 1, x.rank() - 1); };
  std::vector<Value> operands = site.operands();
  operands[0] = as_rows(image);
  operands[1] = ops::swap_last(ops::merge(operands[1], 1, image.rank()) * as_rows(gate));
  if (conv.epilogue.has_residual) operands.back() = as_rows(operands.back());
  return ops::reshape_exactly(ir::make<ops::MatMul>(operands, conv.epilogue), shape);
}

/// Only a gate between zero and one is sure to keep the weights in range.
bool is_gate(Value x) {
  while (ops::is_reshaping(x.node())) x = x.input(0);
  const auto* product = x.as<ops::Product>();
  if (product == nullptr) return ops::is(x, Fn::sigmoid);
  const Activation& activation = product->epilogue.activation;
  return activation.kind == Activation::Kind::sigmoid ||
         (activation.lowest == 0 && activation.highest == 1);
}

ir::Graph fold_gates(const ir::Graph& graph, Precision /*precision*/) {
  return passes::rewrite(graph, [](const passes::Site& site) -> Value {
    const auto* conv = site.node().as<ops::Conv>();
    if (conv == nullptr || conv->groups != 1 || !conv->sliding.is_pointwise() ||
        conv->epilogue.quantization || !site.operands()[1].node().is_fixed())
      return {};
    const Value gated = site.operands()[0];
    if (!ops::is(gated, Fn::mul) || site.uses(gated) != 1) return {};
    const std::size_t side = is_gate(gated.input(0)) ? 0 : 1;
    return is_gate(gated.input(side))
               ? gate_weights(site, *conv, gated.input(1 - side), gated.input(side))
               : Value();
  });
}

[[maybe_unused]] const bool has_gate_folding =
    passes::add_pass(kernels, passes::Slot::after_epilogues, fold_gates);

}  // namespace
}  // namespace syclone::gpu
