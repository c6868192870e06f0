// Chooses the products whose tiles cp.async feeds.
#include "backends/nvidia/tiles.hpp"

#include <array>

#include "backends/gpu/lowerings/products/outer.hpp"
#include "backends/gpu/lowerings/products/tiles.hpp"
#include "backends/nvidia/kernel_set.hpp"

namespace syclone::nvidia {
namespace {

template <class T, class TileShape>
constexpr gpu::TileKernel tile_kernel(const char* name) {
  return {name, TileShape::rows, TileShape::columns, gpu::row_bytes,
          [](const ProductProblem& p, const gpu::GemmSchedule& schedule, const QuantizedWeights&) {
            return p.windowed ? Launch(gpu::Gemm<T, TileShape, true>{p, schedule})
                              : Launch(gpu::Gemm<T, TileShape, false>{p, schedule});
          }};
}

template <class T>
constexpr std::array tensor_tiles{tile_kernel<T, gpu::SmallTile>("small tiles"),
                                  tile_kernel<T, gpu::TallTile>("tall tiles"),
                                  tile_kernel<T, gpu::LargeTile>("large tiles")};

constexpr std::array fma_tiles{tile_kernel<float, gpu::FmaTile>("small FMA tiles"),
                               tile_kernel<float, gpu::TallFmaTile>("tall FMA tiles"),
                               tile_kernel<float, gpu::LargeFmaTile>("large FMA tiles")};

std::optional<gpu::GemmMethods> list_tiles(const ProductProblem& p, DType type, bool allows_tf32,
                                           const Target& target) {
  return gpu::as_methods(type == DType::float16    ? tensor_tiles<Float16>
                         : type == DType::bfloat16 ? tensor_tiles<BFloat16>
                         : allows_tf32             ? tensor_tiles<float>
                                                   : fma_tiles,
                         gpu::usual_tile(p, target));
}

std::optional<View> launch_outer_tiles(Emitter& emit, const ops::OuterFactors& factors, DType type,
                                       DType storage) {
  const auto launch = type == DType::float16    ? gpu::launch_outer_as<gpu::Outer<Float16, true>>
                      : type == DType::bfloat16 ? gpu::launch_outer_as<gpu::Outer<BFloat16, true>>
                                                : gpu::launch_outer_as<gpu::Outer<float, false>>;
  return launch(emit, factors, type, storage);
}

[[maybe_unused]] const bool has_tiles =
    gpu::tiled_gemms.add(kernels, list_tiles) && ops::tuned_outer.add(kernels, launch_outer_tiles);

}  // namespace
}  // namespace syclone::nvidia
