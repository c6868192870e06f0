#include "ops/nn/pooling_gradient.hpp"

#include <limits>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/portable/pooling_gradient.hpp"
#include "ops/reduce/reduction.hpp"

namespace syclone::ops {

Value PoolingGradient::expand(std::span<const Value> operands) const {
  const Value seed = operands[0];
  const Value image = ops::expand(like(seed, 0), operands[1]);
  const Value pixels = window_pixels(image, sliding);
  const Value rows = unsqueeze(merge(seed, 1, seed.rank() - 1), {2});
  Value terms;
  if (kind == Kind::maximum) {
    const Value windows =
        gather_windows(operands[2], sliding, -std::numeric_limits<double>::infinity());
    // The padding must not win, even where all pixels are as low.
    const Value is_extreme = either(equal(windows, reduce(Fn::maximum, windows, {2})),
                                    apply(Fn::not_equal, {windows, windows}));
    const Value may_win = both(is_extreme, unsqueeze(less_equal(like(pixels, 0), pixels), {2}));
    const Value winners = invoke("ArgMax", {as_float(may_win)}, {{"axis", std::int64_t{2}}});
    terms = keep_if(equal(positions_along(windows, 2), winners), rows);
  } else if (kind == Kind::weighted) {
    terms = rows * operands[2];
  } else {
    const Value counted = window_pixels(image, sliding, kind == Kind::average_with_padding);
    const Value taps = cast(less_equal(like(counted, 0), counted), seed.dtype());
    const Value shares = kind == Kind::sum ? taps : taps / reduce(Fn::add, taps, {1});
    terms = rows * unsqueeze(shares, {2});
  }
  // What falls in the padding goes to a spare pixel at the end.
  const Value flat = merge(image, 1, image.rank() - 1);
  const Value sums = add_slices(pad_axis(flat, 1, 0, 1), pixels, terms, 1);
  return reshape_like(narrow(sums, 1, 0, extent(flat, 1)), image);
}

bool PendingPoolingGradient::supports(const PoolingGradient& op, const Fit& fit) {
  const bool is_maximum = op.kind == StencilProblem::Kind::maximum;
  return computes_in_float(fit.dtype) &&
         op.sliding.taps() <= (is_maximum ? max_taps_of_maximum : max_taps);
}

PendingPoolingGradient::PendingPoolingGradient(const PoolingGradient& op, Lowering& lowering,
                                               std::optional<DType> input_type)
    : kind(op.kind), seed(dense_input(lowering, 0, input_type)) {
  if (kind == StencilProblem::Kind::maximum) image = dense_input(lowering, 2, input_type);
  if (kind == StencilProblem::Kind::weighted) weights = dense_input(lowering, 2, DType::float32);
  result = lowering.allocate_result();
  window = op.sliding.window(result.shape());
}

StencilProblem PendingPoolingGradient::operator()(Binder& bind) const {
  const std::int64_t channels = result.shape().back();
  return {kind,
          bind.read(seed),
          weights ? bind.read(*weights) : Source{},
          bind.write(result),
          window,
          to_int32(seed.layout.size() / channels),
          Divisor(channels)};
}

Value spread(StencilProblem::Kind kind, const Sliding& sliding, Value seed, Value image,
             Value filter) {
  Values operands{seed, shape_of(image)};
  if (kind == StencilProblem::Kind::maximum) operands.push_back(image);
  if (kind == StencilProblem::Kind::weighted)
    operands.push_back(swap_last(merge(filter, 1, filter.rank())));
  return ir::make<PoolingGradient>(operands, kind, sliding);
}

constinit decltype(tuned_tap_sums) tuned_tap_sums;

View launch_depthwise_filter_gradient(Emitter& emit, const View& image, const View& seed,
                                      const Window& window) {
  if (const auto parts = tuned_tap_sums(emit.target(), emit, image, seed, window))
    return launch_reduction(emit, {}, *parts, {0}, DType::float32, DType::float32);
  const std::int64_t channels = seed.shape().back();
  const std::int64_t pixels = seed.layout.size() / channels;
  const View partial = emit.allocate(
      DType::float32,
      {ceil_div<std::int64_t>(pixels, portable::SumTaps<1>::part_pixels), window.taps(), channels});
  visit_width(emit.target(), channels, [&]<int Width>(std::integral_constant<int, Width>) {
    emit.launch([=](Binder& bind) {
      return portable::SumTaps<Width>{bind.read(image),
                                      bind.read(seed),
                                      bind.write(partial).as<float>(),
                                      window,
                                      Divisor(channels / Width),
                                      Divisor(window.taps()),
                                      static_cast<std::uint32_t>(pixels),
                                      static_cast<std::uint32_t>(partial.layout.size() / Width)};
    });
  });
  return launch_reduction(emit, {}, partial, {0}, DType::float32, DType::float32);
}

}  // namespace syclone::ops
