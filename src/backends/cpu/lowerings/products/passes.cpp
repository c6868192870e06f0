#include "backends/cpu/lowerings/products/passes.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "passes/passes.hpp"

namespace syclone::cpu {
namespace {

ir::Graph fuse_further(const ir::Graph& graph) {
  return group_separable_convolutions(fuse_quantizing(graph));
}

[[maybe_unused]] const bool has_product_passes =
    passes::add_pass(kernels, passes::Slot::before_epilogues, recognise_integer_products) &&
    passes::add_pass(kernels, passes::Slot::after_epilogues, fuse_further);

}  // namespace
}  // namespace syclone::cpu
