// Sums of outer products on a GPU.
#include "backends/gpu/lowerings/products/outer.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/units.hpp"

namespace syclone::gpu {
namespace {

std::optional<View> launch_outer_tiles(Emitter& emit, const ops::OuterFactors& factors, DType type,
                                       DType storage) {
  View sums;
  matrix::visit_any_unit(emit.target(), type, [&]<class Unit, class T>(Unit, T) {
    sums = launch_outer_as<matrix::Outer<Unit, T>>(emit, factors, type, storage);
  });
  return sums;
}

[[maybe_unused]] const bool has_outer_tiles = ops::tuned_outer.add(kernels, launch_outer_tiles);

}  // namespace
}  // namespace syclone::gpu
