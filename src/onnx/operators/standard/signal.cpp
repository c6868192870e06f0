// Fourier transforms, windows and mel filters.
#include <numbers>

#include "ops/build.hpp"
#include "ops/signal/fourier.hpp"

namespace syclone::ops {
namespace {

/// Transforms x, of the shape [..., position, 1 or 2], along its positions.
Value transform(Value x, Value length, bool inverse, bool one_sided) {
  const std::int64_t parts = x.shape().back().value();
  require(parts == 1 || parts == 2, "the last axis has ", parts,
          " elements: expected 1 for real or 2 for complex");
  const auto resize = [](Value points, Value size) {
    if (size.type().integers().front() == points.shape().end()[-2]) return points;
    const Value kept = narrow(points, -2, 0, size);
    return pad_axis(kept, -2, 0, size - extent(kept, -2));
  };
  const Value wide = widen(x);
  if (!inverse) return cast(fourier(resize(wide, length), false, one_sided), x.dtype());
  const Value count = cast(length, wide.dtype());
  if (!one_sided) return cast(fourier(resize(wide, length), true) / count, x.dtype());
  // All bins but the first and the middle one stand for their mirror images too.
  const Value bins = narrow(wide, -2, 0, length / 2 + 1);
  const Value doubled = positions_along(bins, -2) * 2;
  const Value shares =
      select(equal(apply(Fn::mod, {doubled, length}), like(doubled, 0)), count, count / 2);
  return cast(narrow(fourier(resize(bins / shares, length), true), -1, 0, 1), x.dtype());
}

Value define_dft(const Call& call) {
  const std::int64_t wanted = call.opset < 20 ? call.integer("axis", 1)
                              : call[2]       ? ir::fixed_integers(as_scalar(call[2])).front()
                                              : -2;
  const std::int64_t axis = normalize_axis(wanted, call[0].rank());
  require(axis + 1 < call[0].rank(),
          "the last axis holds the parts of a number, and cannot be transformed");
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const Value x = move_axis(call[0], axis, -2);
  const Value length = call[1]                ? list_of(call.graph, {call[1]})
                       : inverse && one_sided ? (extent(x, -2) - 1) * 2
                                              : extent(x, -2);
  return move_axis(transform(x, length, inverse, one_sided), -2, axis);
}

Value define_stft(const Call& call) {
  const Value signal = call[0].rank() == 2 ? unsqueeze(call[0], {2}) : input_of_rank(call, 0, 3);
  const Value step = list_of(call.graph, {call[1]});
  const Value length = call[2] ? extent(call[2], 0) : list_of(call.graph, {call[3]});
  // Vocoders find a phase by dividing a bin's parts. In float32, both often cancel to exactly zero
  // where the signal is flat.
  const Value pieces = frames(cast(signal, DType::float64), length, step);
  const Value windowed = call[2] ? pieces * unsqueeze(cast(call[2], DType::float64), {1}) : pieces;
  return cast(transform(windowed, length, false, call.flag("onesided", true)), signal.dtype());
}

/// a0 - a1 cos(x) + a2 cos(2 x), over one turn of x.
auto cosine_window(double a0, double a1, double a2) {
  return [=](const Call& call) {
    const Value size = list_of(call.graph, {call[0]});
    const Value period = cast(call.flag("periodic", true) ? size : size - 1, DType::float64);
    // A symmetric window of one point is its peak, as in NumPy.
    const Value turns = select(equal(period, like(period, 0)), like(period, 0.5),
                               cast(iota(size), DType::float64) / period);
    const auto harmonic = [&](double number) {
      return apply(Fn::cos, {turns * (2 * std::numbers::pi * number)});
    };
    return cast(a0 - harmonic(1) * a1 + harmonic(2) * a2,
                type_attribute(call, "output_datatype", DType::float32));
  };
}

Value define_mel_weight_matrix(const Call& call) {
  const auto number = [&](std::size_t index) {
    return cast(as_scalar(call[index]), DType::float64);
  };
  // The constant factor of the mel scale cancels.
  const auto to_mel = [](Value hertz) { return apply(Fn::log1p, {hertz / 700}); };
  const Value bins = list_of(call.graph, {call[0]});
  const Value step = (to_mel(number(4)) - to_mel(number(3))) / (number(0) + 2);
  // Counting from the lower edge keeps that exact, as it often lies on a bin.
  const Value hertz =
      apply(Fn::expm1, {cast(iota(bins + 2), DType::float64) * step}) * (number(3) + 700) +
      number(3);
  const Value edges = apply(Fn::floor, {(number(1) + 1) * hertz / number(2)});
  const Value low = narrow(edges, 0, 0, bins);
  const Value centre = narrow(edges, 0, 1, bins + 1);
  const Value high = narrow(edges, 0, 2, bins + 2);
  const Value rows =
      unsqueeze(cast(iota(list_of(call.graph, {call[1]}) / 2 + 1), DType::float64), {1});
  const Value slopes =
      select(less(rows, centre), (rows - low) / (centre - low), (high - rows) / (high - centre));
  const Value weights = select(equal(rows, centre), like(rows, 1), maximum(slopes, like(rows, 0)));
  return cast(weights, type_attribute(call, "output_datatype", DType::float32));
}

[[maybe_unused]] const bool has_signal_operators = ir::register_operators({
    {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08)},
    {"DFT", define_dft},
    {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0)},
    {"HannWindow", cosine_window(0.5, 0.5, 0)},
    {"MelWeightMatrix", define_mel_weight_matrix},
    {"STFT", define_stft},
});

}  // namespace
}  // namespace syclone::ops
