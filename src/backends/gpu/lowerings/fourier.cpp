// Fourier transforms on a GPU.
#include "backends/gpu/primitives/fourier.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "backends/gpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/signal/transform.hpp"

namespace syclone::gpu {
namespace {

/// So many adjacent butterflies of a strided pass fill a sector of the cache.
constexpr std::int64_t min_butterflies = 4;
constexpr std::int64_t max_tile = 2048;

/// How many points fit local memory twice, beside their roots and padding.
std::int64_t tile_capacity(const Target& target, DType type) {
  return std::min<std::int64_t>(target.local_bytes / (7 * size_of(type)), max_tile);
}

/// How many of the radices the next pass takes. Their product is `rest`.
std::size_t count_stages(std::span<const std::int64_t> radices, std::int64_t rest, bool is_first,
                         std::int64_t capacity) {
  if (is_first && rest <= capacity) return radices.size();
  const std::int64_t widest = capacity / min_butterflies;
  const double passes = std::ceil(std::log2(rest) / std::log2(widest));
  const double even_share = std::pow(rest, 1 / passes);
  std::size_t count = 0;
  for (std::int64_t product = 1; count < radices.size() &&
                                 static_cast<double>(product) < even_share &&
                                 product * radices[count] <= widest;)
    product *= radices[count++];
  return count;
}

/// A pass over [row, point, 1 or 2] that joins transforms of `span` points.
template <class T>
FourierTiles<T> outline_pass(const Extents& shape, std::span<const std::int64_t> radices,
                             std::int64_t span, std::int64_t capacity) {
  const std::int64_t length = shape[1];
  const std::int64_t radix = element_count(radices);
  const std::int64_t least = radix == length ? 1 : min_butterflies;
  FourierTiles<T> kernel{
      .has_real_input = shape[2] == 1,
      .length = to_int32(length),
      .butterflies = static_cast<std::uint32_t>(shape[0] * length / radix),
      .radix = Divisor(radix),
      .span = Divisor(span),
      .gap = Divisor(length / radix),
      .group_butterflies = Divisor(std::max(capacity / 2 / radix, least)),
      // An odd pitch spreads the same point of adjacent butterflies over the banks.
      .pitch = to_int32(radix | 1)};
  for (std::int64_t joined = 1; const std::int64_t small : radices) {
    kernel.stages.at(kernel.stage_count++) = {Divisor(small), Divisor(joined),
                                              Divisor(radix / small),
                                              to_int32(radix / (joined * small))};
    joined *= small;
  }
  return kernel;
}

std::optional<View> launch_fourier(Emitter& emit, const View& given, std::int64_t bins,
                                   bool inverse) {
  const std::int64_t length = given.shape()[1];
  const std::vector<std::int64_t> radices = ops::radices_of(length, 4).value();
  const View roots = ops::roots_of_unity(emit, given.dtype, length, length, inverse);
  const std::int64_t capacity = tile_capacity(emit.target(), given.dtype);
  View x = given;
  ops::visit_wide(x.dtype, [&]<class T>(T) {
    std::span left(radices);
    std::int64_t span = 1;
    do {
      const std::size_t stages = count_stages(left, length / span, span == 1, capacity);
      FourierTiles<T> outline = outline_pass<T>(x.shape(), left.first(stages), span, capacity);
      left = left.subspan(stages);
      span *= outline.radix.value();
      outline.bins = to_int32(left.empty() ? bins : length);
      const View y = emit.allocate(x.dtype, {x.shape()[0], outline.bins, 2});
      emit.launch([=](Binder& bind) {
        FourierTiles<T> kernel = outline;
        kernel.input = bind.read(x).as<T>();
        kernel.output = bind.write(y).as<T>();
        kernel.roots = bind.read(roots).as<T>();
        return kernel;
      });
      x = y;
    } while (!left.empty());
  });
  return x;
}

[[maybe_unused]] const bool has_fourier = ops::tuned_fourier.add(kernels, launch_fourier);

}  // namespace
}  // namespace syclone::gpu
