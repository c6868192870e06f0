// Fourier transforms on the CPU.
#include "backends/cpu/signal/fourier.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernel_set.hpp"
#include "ops/signal/transform.hpp"

namespace syclone::cpu {
namespace {

using Order = FourierProblem::Order;

/// The problem's member `table`, if any, is bound to `entries`.
View transform_lines(Emitter& emit, FourierProblem outline, const View& x, const Extents& shape,
                     Source FourierProblem::* table = nullptr, const View& entries = {}) {
  std::ranges::copy(ops::radices_of(outline.length, 4).value(), outline.radices.begin());
  const View roots =
      ops::roots_of_unity(emit, x.dtype, outline.length, outline.length, outline.inverse);
  View y = emit.allocate(x.dtype, shape);
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    FourierProblem problem = outline;
    problem.input = bind.read(x);
    problem.output = bind.write(y);
    problem.roots = bind.read(roots);
    if (table != nullptr) problem.*table = bind.read(entries);
    return Fourier(problem, threads);
  });
  return y;
}

/// Takes each row as a matrix, and transforms its columns and then its rows.
View transform_as_matrices(Emitter& emit, const View& x, std::int32_t height, bool inverse) {
  const std::int32_t batches = to_int32(x.shape()[0]);
  const std::int32_t length = to_int32(x.shape()[1]);
  const std::int32_t width = length / height;
  const View twiddles =
      ops::roots_of_unity(emit, x.dtype, length, length, inverse,
                          [&](std::int64_t index) { return index / width * (index % width); });
  const View halfway = transform_lines(emit,
                                       {.input_order = Order::columns,
                                        .output_order = Order::columns,
                                        .inverse = inverse,
                                        .batches = batches,
                                        .lines = width,
                                        .length = height},
                                       x, x.shape(), &FourierProblem::factors, twiddles);
  return transform_lines(emit,
                         {.output_order = Order::columns,
                          .inverse = inverse,
                          .batches = batches,
                          .lines = height,
                          .length = width},
                         halfway, x.shape());
}

std::optional<View> launch_fourier(Emitter& emit, const View& x, std::int64_t bins, bool inverse) {
  constexpr std::int64_t cached_length = 2048;
  constexpr std::int64_t short_length = 256;
  const std::int32_t rows = to_int32(x.shape()[0]);
  const std::int32_t length = to_int32(x.shape()[1]);
  const auto suits_lanes = [&](std::int64_t points) {
    return points <= (rows >= Fourier::lines_together / 2 ? cached_length : short_length);
  };
  if (x.shape()[2] == 1 && length % 2 == 0 && bins == length / 2 + 1 && suits_lanes(length / 2)) {
    return transform_lines(emit, {.inverse = inverse, .lines = rows, .length = length / 2}, x,
                           {rows, bins, 2}, &FourierProblem::real_roots,
                           ops::roots_of_unity(emit, x.dtype, bins, length, inverse));
  }
  auto height = static_cast<std::int32_t>(std::sqrt(length));
  while (length % height != 0) --height;
  if (length / height > FourierProblem::max_length) return std::nullopt;
  const View points = ops::as_complex(emit, x);
  const View y = suits_lanes(length)
                     ? transform_lines(emit, {.inverse = inverse, .lines = rows, .length = length},
                                       points, points.shape())
                     : transform_as_matrices(emit, points, height, inverse);
  return y.with(y.layout.sliced(1, 0, bins));
}

[[maybe_unused]] const bool has_fourier = ops::tuned_fourier.add(kernels, launch_fourier);

}  // namespace
}  // namespace syclone::cpu
