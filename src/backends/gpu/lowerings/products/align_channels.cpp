// Widens the images between convolutions to whole vectors of channels, which kernels load and
// store. Zeros would turn an infinity into NaN. So the first channels are repeated, and each copy
// gets half the weight.
#include <algorithm>
#include <vector>

#include "backends/gpu/kernel_set.hpp"
#include "ops/build.hpp"
#include "ops/nn/conv.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::gpu {
namespace {

using ir::Value;

/// Null unless it is a convolution whose other operands are weights of known shapes.
const ops::Conv* fixed_conv(const ir::Node& node, const std::vector<Value>& operands) {
  const auto* conv = node.as<ops::Conv>();
  const bool fits = conv != nullptr && !conv->epilogue.quantization && !node.is_fixed() &&
                    std::all_of(operands.begin() + 1, operands.end(), [](Value x) {
                      return x.node().is_fixed() && all_constant(x.shape());
                    });
  return fits ? conv : nullptr;
}

/// The same image with its first `extra` channels once more, if that costs nothing. Else null.
Value repeat_channels(const passes::Site& site, Value image, std::int64_t extra) {
  std::vector<Value> operands = image.inputs();
  const ops::Conv* conv = site.uses(image) == 1 ? fixed_conv(image.node(), operands) : nullptr;
  if (conv == nullptr || conv->epilogue.has_residual) return {};
  if (conv->groups > 1) {
    operands[0] =
        conv->uses_gemm(operands[1].shape()) ? Value() : repeat_channels(site, operands[0], extra);
    if (!operands[0]) return {};
  }
  for (Value& weights : std::span(operands).subspan(1))
    weights = ops::join({weights, ops::narrow(weights, 0, 0, extra)}, 0);
  image.graph().set_origin(image.node().origin);
  return ir::make<ops::Conv>(operands, conv->sliding, conv->groups > 1 ? conv->groups + extra : 1,
                             conv->epilogue);
}

ir::Graph align_channels(const ir::Graph& graph, Precision /*precision*/) {
  return passes::rewrite(graph, [](const passes::Site& site) -> Value {
    constexpr std::int64_t unit = vector_bytes / sizeof(Float16);
    const auto* conv = site.node().as<ops::Conv>();
    if (conv == nullptr || conv->groups != 1 || conv->epilogue.quantization) return {};
    std::vector<Value> operands = site.operands();
    const Value filter = operands[1];
    if (!filter.node().is_fixed() || !filter.shape().back().is_constant()) return {};
    const std::int64_t channels = filter.shape().back().value();
    const std::int64_t extra = round_up(channels, unit) - channels;
    operands[0] =
        0 < extra && extra <= channels ? repeat_channels(site, operands[0], extra) : Value();
    if (!operands[0]) return {};
    const Value halves = ops::narrow(filter, -1, 0, extra) * 0.5;
    operands[1] = ops::join({halves, ops::narrow(filter, -1, extra, channels), halves}, -1);
    filter.graph().set_origin(site.node().origin);
    return filter.graph().add(site.node().op, operands);
  });
}

[[maybe_unused]] const bool has_channel_alignment =
    passes::add_pass(kernels, passes::Slot::after_epilogues, align_channels);

}  // namespace
}  // namespace syclone::gpu
