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

/// How many of the radices the next pass takes. Their product is `rest`.
template <class T>
std::size_t count_stages(std::span<const std::int64_t> radices, std::int64_t rest, bool is_first) {
  using Kernel = FourierTiles<T>;
  if (is_first && rest <= Kernel::capacity) return radices.size();
  constexpr std::int64_t widest = Kernel::capacity / min_butterflies;
  const double passes = std::ceil(std::log2(rest) / std::log2(widest));
  const double even_share = std::pow(rest, 1 / passes);
  std::size_t count = 0;
  for (std::int64_t product = 1; count < radices.size() && static_cast<double>(product) < even_share &&
                                 product * radices[count] <= widest;)
    product *= radices[count++];
  return count;
}

/// A pass over [row, point, 1 or 2] that joins transforms of `span` points.
template <class T>
FourierTiles<T> outline_pass(const Extents& shape, std::span<const std::int64_t> radices,
                             std::int64_t span) {
  using Kernel = FourierTiles<T>;
  const std::int64_t length = shape[1];
  const std::int64_t radix = element_count(radices);
  const std::int64_t least = radix == length ? 1 : min_butterflies;
  const std::int64_t butterflies = std::max(Kernel::capacity / 2 / radix, least);
  // An odd pitch spreads the same point of adjacent butterflies over the banks.
  const std::int64_t pitch = butterflies * (radix | 1) <= Kernel::capacity ? radix | 1 : radix;
  Kernel kernel{.has_real_input = shape[2] == 1,
                .length = to_int32(length),
                .butterflies = static_cast<std::uint32_t>(shape[0] * length / radix),
                .radix = Divisor(radix),
                .span = Divisor(span),
                .gap = Divisor(length / radix),
                .group_butterflies = Divisor(butterflies),
                .pitch = to_int32(pitch)};
  for (std::int64_t joined = 1; const std::int64_t small : radices) {
    kernel.stages.at(kernel.stage_count++) = {Divisor(small), Divisor(joined),
                                              Divisor(radix / small),
                                              to_int32(length / (joined * small))};
    joined *= small;
  }
  return kernel;
}

std::optional<View> launch_fourier(Emitter& emit, const View& given, std::int64_t bins,
                                   bool inverse) {
  const std::int64_t length = given.shape()[1];
  const std::vector<std::int64_t> radices = ops::radices_of(length, 4).value();
  const View roots = ops::roots_of_unity(emit, given.dtype, length, length, inverse);
  View x = given;
  ops::visit_wide(x.dtype, [&]<class T>(T) {
    std::span left(radices);
    std::int64_t span = 1;
    do {
      const std::size_t stages = count_stages<T>(left, length / span, span == 1);
      FourierTiles<T> outline = outline_pass<T>(x.shape(), left.first(stages), span);
      left = left.subspan(stages);
      span *= outline.radix.value();
      outline.inverse = inverse;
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
