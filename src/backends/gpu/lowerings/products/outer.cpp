// Sums of outer products on a GPU.
#include "backends/gpu/lowerings/products/outer.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/units.hpp"

namespace syclone::gpu {
namespace {

std::optional<View> launch_outer_tiles(Emitter& emit, const ops::OuterFactors& factors, DType type,
                                       DType storage) {
  auto* launch = launch_outer_as<matrix::Outer<matrix::Fma, float>>;
  if (is_half(type)) {
    matrix::visit_unit(emit.target(), type, [&]<class Unit, class T>(Unit, T) {
      launch = launch_outer_as<matrix::Outer<Unit, T>>;
    });
  }
  return launch(emit, factors, type, storage);
}

[[maybe_unused]] const bool has_outer_tiles = ops::tuned_outer.add(kernels, launch_outer_tiles);

}  // namespace
}  // namespace syclone::gpu
