#include "backends/cpu/lowerings/products/passes.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "passes/passes.hpp"
#include "passes/quantized.hpp"

namespace syclone::cpu {
namespace {

ir::Graph find_integer_products(const ir::Graph& graph, Precision /*precision*/) {
  return passes::recognise_integer_products(graph, [](const auto&...) { return true; });
}

ir::Graph fuse_further(const ir::Graph& graph, Precision /*precision*/) {
  return group_separable_convolutions(fuse_quantized_depthwise(passes::fuse_quantizing(graph)));
}

[[maybe_unused]] const bool has_product_passes =
    passes::add_pass(kernels, passes::Slot::before_epilogues, find_integer_products) &&
    passes::add_pass(kernels, passes::Slot::after_epilogues, fuse_further);

}  // namespace
}  // namespace syclone::cpu
