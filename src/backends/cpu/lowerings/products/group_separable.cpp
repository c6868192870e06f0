// Groups each depthwise convolution with its neighbours.
#include "backends/cpu/lowerings/products/conv.hpp"
#include "backends/cpu/lowerings/products/passes.hpp"
#include "backends/cpu/lowerings/products/separable.hpp"
#include "passes/rewrite.hpp"

namespace syclone::cpu {
namespace {

using ir::Value;
using Stage = SeparableConv::Stage;

Stage float_conv(const ir::Node& node) {
  const Stage conv = std::dynamic_pointer_cast<const ops::Conv>(node.op);
  return conv && !conv->epilogue.quantization && node.type.dtype == DType::float32 &&
                 !node.is_fixed()
             ? conv
             : nullptr;
}

bool is_depthwise(const Stage& conv, Value filter) {
  return conv && !conv->uses_gemm(filter.shape());
}
bool is_pointwise(const Stage& conv) {
  return conv && conv->groups == 1 && conv->sliding.is_pointwise();
}

/// Any other convolution is faster with a kernel of its own.
bool can_lead(const Stage& conv, Value image) {
  return is_pointwise(conv) ||
         (conv && conv->groups == 1 &&
          (ir::Dim(few_channels - 1) - image.shape().back()).is_nonnegative());
}

}  // namespace

ir::Graph group_separable_convolutions(const ir::Graph& graph) {
  return passes::rewrite(graph, [](const passes::Site& site) -> Value {
    const Stage conv = float_conv(site.node());
    if (!conv || site.uses(site.operands()[0]) != 1) return {};
    const Value image = site.operands()[0];
    const Stage earlier = float_conv(image.node());
    const auto* group = image.as<SeparableConv>();
    const auto extend = [&](const Stage& before, const Stage& middle, const Stage& after) {
      std::vector<Value> operands = image.inputs();
      operands.insert(operands.end(), site.operands().begin() + 1, site.operands().end());
      return ir::make<SeparableConv>(operands, before, middle, after);
    };
    if (is_depthwise(conv, site.operands()[1]))
      return earlier && can_lead(earlier, image.input(0)) ? extend(earlier, conv, nullptr)
                                                          : Value();
    if (!is_pointwise(conv)) return {};
    if (group != nullptr && !group->after) return extend(group->before, group->middle, conv);
    return earlier && is_depthwise(earlier, image.input(1)) ? extend(nullptr, earlier, conv)
                                                            : Value();
  });
}

}  // namespace syclone::cpu
