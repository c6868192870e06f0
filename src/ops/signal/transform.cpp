#include "ops/signal/transform.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/interrupt.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/signal/portable/fourier.hpp"

namespace syclone::ops {
namespace {

View first_points(const View& x, std::int64_t count) {
  return x.with(x.layout.sliced(1, 0, count));
}

View transform_in_passes(Emitter& emit, View x, const std::vector<std::int64_t>& radices,
                         bool inverse) {
  const std::int64_t length = x.shape()[1];
  const View roots = roots_of_unity(emit, x.dtype, length, length, inverse);
  for (std::int64_t span = 1; const std::int64_t radix : radices) {
    const View y = emit.allocate(x.dtype, x.shape());
    visit_wide(x.dtype, [&]<class T>(T) {
      emit.launch([=](Binder& bind) {
        return portable::FourierPass<T>{bind.read(x).as<T>(),
                                        bind.write(y).as<T>(),
                                        bind.read(roots).as<T>(),
                                        Divisor(length),
                                        Divisor(span),
                                        Divisor(radix),
                                        static_cast<std::uint32_t>(y.layout.size() / 2)};
      });
    });
    x = y;
    span *= radix;
  }
  return x;
}

/// Rows of `length` points, of which those past the factors are zero.
View modulate(Emitter& emit, const View& x, const View& factors, std::int64_t length) {
  View y = emit.allocate(x.dtype, {x.shape()[0], length, 2});
  visit_wide(x.dtype, [&]<class T>(T) {
    emit.launch([=](Binder& bind) {
      return portable::Modulate<T>{bind.read(x).as<T>(),
                                   bind.write(y).as<T>(),
                                   bind.read(factors).as<T>(),
                                   to_int32(x.shape()[1]),
                                   to_int32(factors.layout.size() / 2),
                                   Divisor(length),
                                   static_cast<std::uint32_t>(y.layout.size() / 2)};
    });
  });
  return y;
}

/// The least length from `least` on that is a power of two times a few small primes.
std::int64_t fast_length(std::int64_t least) {
  std::int64_t best = 2 * least;
  for (const std::uint64_t odd : {1, 3, 5, 9, 15})
    best = std::min<std::int64_t>(best, odd * std::bit_ceil(ceil_div<std::uint64_t>(least, odd)));
  return best;
}

/// Bluestein's algorithm: as 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a
/// chirp.
View transform_by_chirp(Emitter& emit, const View& x, std::int64_t bins, bool inverse) {
  const std::int64_t length = x.shape()[1];
  const std::int64_t padded = fast_length(length + bins - 1);
  const auto square = [&](std::int64_t index) { return index * index % (2 * length); };
  const View chirp = roots_of_unity(emit, x.dtype, length, 2 * length, inverse, square);
  const View filter = roots_of_unity(
      emit, x.dtype, padded, 2 * length, !inverse,
      [&](std::int64_t index) { return square(index < bins ? index : padded - index); });
  const auto transform = [&](const View& rows, bool backwards) {
    return make_dense(emit, launch_fourier(emit, rows, padded, backwards), x.dtype);
  };
  static const Program quotient = compile(Expression::call(Fn::div, 2)).value();
  const View response = emit.allocate(x.dtype, {1, padded, 2});
  const Tensor divisor = Tensor::empty(x.dtype, {});
  Sink{divisor.data(), x.dtype}.store(0, static_cast<double>(padded));
  launch_map(emit, quotient, x.dtype,
             {transform(split_axis(filter, 0, 1), false), emit.constant(divisor)}, response);
  const View spectrum = transform(modulate(emit, x, chirp, padded), false);
  return modulate(emit, transform(modulate(emit, spectrum, response, padded), true), chirp, bins);
}

}  // namespace

constinit decltype(tuned_fourier) tuned_fourier;

std::optional<std::vector<std::int64_t>> radices_of(std::int64_t length, std::int64_t widest) {
  std::vector<std::int64_t> radices;
  const auto take = [&](std::int64_t radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  };
  for (std::int64_t radix = 3; radix <= max_radix; radix += 2) take(radix);
  for (std::int64_t radix = widest; radix > 1; radix /= 2) take(radix);
  return length == 1 ? std::optional(radices) : std::nullopt;
}

View roots_of_unity(Emitter& emit, DType dtype, std::int64_t count, std::int64_t length,
                    bool inverse, const std::function<std::int64_t(std::int64_t)>& steps) {
  const Tensor roots = Tensor::empty(dtype, {count, 2});
  const Sink sink{roots.data(), dtype};
  for (std::int64_t index = 0; index < count; ++index) {
    // Whole quarter turns are taken off first, so that their roots are exact.
    const auto [quarters, rest] = std::div(4 * (steps(index) % length), length);
    std::complex root = std::polar(
        1.0, std::numbers::pi / 2 * static_cast<double>(rest) / static_cast<double>(length));
    for (std::int64_t quarter = 0; quarter < quarters; ++quarter)
      root = {-root.imag(), root.real()};
    sink.store(2 * index, root.real());
    sink.store(2 * index + 1, inverse ? root.imag() : -root.imag());
    if (index % 65536 == 0) poll_interrupt();
  }
  return emit.constant(roots);
}

View as_complex(Emitter& emit, const View& x) {
  return x.shape()[2] == 2 ? x : pad(emit, x, {0, 0, 0}, {0, 0, 1}, zero(emit, x.dtype), x.dtype);
}

View launch_fourier(Emitter& emit, const View& x, std::int64_t bins, bool inverse) {
  constexpr std::int64_t widest_pass = 8;
  const auto radices = radices_of(x.shape()[1], widest_pass);
  if (!radices) return transform_by_chirp(emit, as_complex(emit, x), bins, inverse);
  if (const auto tuned = tuned_fourier(emit.target(), emit, x, bins, inverse)) return *tuned;
  return first_points(transform_in_passes(emit, as_complex(emit, x), *radices, inverse), bins);
}

}  // namespace syclone::ops
