// Launching fast Fourier transforms of any length.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "device/hook.hpp"
#include "device/lowering.hpp"

namespace syclone::ops {

/// The largest prime that a pass takes. A length with a larger one goes through a convolution.
inline constexpr std::int64_t max_radix = 61;

/// The first `bins` of the transforms of dense [row, point, 1 or 2], in float32 or float64, as
/// [row, bin, 2]. The inverse one only has the other sign in its exponent.
View launch_fourier(Emitter& emit, const View& x, std::int64_t bins, bool inverse);

/// The same for a length that has no prime past `max_radix`.
extern Hook<std::optional<View>(Emitter&, const View& x, std::int64_t bins, bool inverse)>
    tuned_fourier;

/// Factors of `length`: odd primes, and then powers of two up to `widest`. In that order, the
/// middle bin of real numbers is exactly real. Empty if one is too large.
std::optional<std::vector<std::int64_t>> radices_of(std::int64_t length, std::int64_t widest);

/// [count, 2]: for each index, the root of unity that lies `steps(index)` of `length` steps along a
/// transform's turn.
View roots_of_unity(Emitter& emit, DType dtype, std::int64_t count, std::int64_t length,
                    bool inverse,
                    const std::function<std::int64_t(std::int64_t)>& steps = std::identity());

/// Gives real numbers an imaginary part.
View as_complex(Emitter& emit, const View& x);

}  // namespace syclone::ops
