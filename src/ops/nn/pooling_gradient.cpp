#include "ops/nn/pooling_gradient.hpp"

#include <limits>

#include "backends/cpu/kernels.hpp"
#include "ops/nn/portable/pooling_gradient.hpp"
#include "ops/build.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

using Pooling = StencilProblem::Kind;

template <int Width, class Problem>
void launch_on_gpu(Emitter& emit, const Problem& problem, const Window& window,
                   const View& seed, const std::optional<View>& image, const View& result) {
  const Divisor runs(seed.shape().back() / Width);
  std::optional<View> winners;
  if (image) {
    winners = emit.allocate(DType::uint8, seed.shape());
    emit.launch([=](Binder& bind) {
      return portable::FindWinners<Width>{bind.read(*image),
                                          bind.write(*winners).as<std::uint8_t>(), window, runs,
                                          static_cast<std::uint32_t>(seed.layout.size() / Width)};
    });
  }
  emit.launch([=](Binder& bind) {
    return portable::Spread<Width>{
        problem(bind),
        winners ? bind.read(*winners).as<std::uint8_t>() : nullptr,
        {Divisor(window.x.input), Divisor(window.y.input), Divisor(window.z.input)},
        {Divisor(window.x.stride), Divisor(window.y.stride), Divisor(window.z.stride)},
        runs,
        static_cast<std::uint32_t>(result.layout.size() / Width)};
  });
}

/// Operands: the seed, the image's shape, and for a maximum the image, or for weights those as
/// [tap, channel].
struct Spread final : ir::FusedOp {
  Spread(Pooling kind, Sliding sliding) : kind(kind), sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[1].integers()};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 1 ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    return fit.target.kernels != KernelFamily::portable && computes_in_float(fit.dtype) &&
           sliding.taps() <= (kind == Pooling::maximum ? portable::FindWinners<1>::max_taps
                                                    : cpu::Stencil::max_taps);
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value seed = operands[0];
    const Value image = ops::expand(like(seed, 0), operands[1]);
    const Value pixels = window_pixels(image, sliding);
    const Value rows = unsqueeze(merge(seed, 1, seed.rank() - 1), {2});
    Value terms;
    if (kind == Pooling::maximum) {
      const Value windows =
          gather_windows(operands[2], sliding, -std::numeric_limits<double>::infinity());
      // The padding must not win, even where all pixels are as low.
      const Value is_extreme = either(equal(windows, reduce(Fn::maximum, windows, {2})),
                                      apply(Fn::not_equal, {windows, windows}));
      const Value may_win = both(is_extreme, unsqueeze(less_equal(like(pixels, 0), pixels), {2}));
      const Value winners = invoke("ArgMax", {as_float(may_win)}, {{"axis", std::int64_t{2}}});
      terms = keep_if(equal(positions_along(windows, 2), winners), rows);
    } else if (kind == Pooling::weighted) {
      terms = rows * operands[2];
    } else {
      const Value counted = window_pixels(image, sliding, kind == Pooling::average_with_padding);
      const Value taps = cast(less_equal(like(counted, 0), counted), seed.dtype());
      const Value shares = kind == Pooling::sum ? taps : taps / reduce(Fn::add, taps, {1});
      terms = rows * unsqueeze(shares, {2});
    }
    // What falls in the padding goes to a spare pixel at the end.
    const Value flat = merge(image, 1, image.rank() - 1);
    const Value sums = add_slices(pad_axis(flat, 1, 0, 1), pixels, terms, 1);
    return reshape_like(narrow(sums, 1, 0, extent(flat, 1)), image);
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const Target target = emit.target();
    const bool on_cpu = target.kernels == KernelFamily::cpu;
    const auto wanted = on_cpu ? std::optional(DType::float32) : std::nullopt;
    const View seed = dense_input(lowering, 0, wanted);
    std::optional<View> image;
    std::optional<View> weights;
    if (kind == Pooling::maximum) image = dense_input(lowering, 2, wanted);
    if (kind == Pooling::weighted) weights = dense_input(lowering, 2, DType::float32);
    View result = lowering.allocate_result();
    const std::int64_t channels = result.shape().back();
    const Window window = sliding.window(result.shape());
    const auto problem = [=, kind = kind](Binder& bind) {
      return StencilProblem{kind,
                            bind.read(seed),
                            weights ? bind.read(*weights) : Source{},
                            bind.write(result),
                            window,
                            to_int32(seed.layout.size() / channels),
                            Divisor(channels)};
    };
    if (on_cpu) {
      emit.launch([=](Binder& bind) {
        return cpu::Spread(problem(bind), to_int32(seed.shape()[0]),
                           image ? bind.read(*image).as<float>() : nullptr, target.compute_units);
      });
    } else if (channels % 8 == 0) {
      launch_on_gpu<8>(emit, problem, window, seed, image, result);
    } else {
      launch_on_gpu<1>(emit, problem, window, seed, image, result);
    }
    return result;
  }

  Pooling kind;
  Sliding sliding;
};

}  // namespace

Value spread(Pooling kind, const Sliding& sliding, Value seed, Value image, Value filter) {
  Values operands{seed, shape_of(image)};
  if (kind == Pooling::maximum) operands.push_back(image);
  if (kind == Pooling::weighted) operands.push_back(swap_last(merge(filter, 1, filter.rank())));
  return ir::make<Spread>(operands, kind, sliding);
}

View launch_depthwise_filter_gradient(Emitter& emit, const View& image, const View& seed,
                                      const Window& window) {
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
