// Pooling, and the operators that undo a sliding window.
#include <limits>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/pooling_gradient.hpp"
#include "ops/nn/window.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

using Pooling = StencilProblem::Kind;

/// On a channels-last image.
struct Pool final : ir::Op {
  Pool(Pooling kind, Sliding sliding) : kind(kind), sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    return {x.dtype, sliding.result_shape(x.shape, x.shape.back())};
  }
  [[nodiscard]] bool keeps_magnitude() const override { return kind != Pooling::sum; }

  View lower(Lowering& lowering) const override {
    return launch_stencil(lowering, kind,
                          sliding.window(ir::to_shape(lowering.operands()[0].shape)));
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {spread(kind, sliding, p.seed(), p.operand(0))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return batch.by_merging();
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value x = result.input(0);
    if (kind == Pooling::sum) return reshape_like(sum(gather_windows(x, sliding, 0), {2}), result);
    ir::Attributes attributes = sliding.attributes();
    if (kind == Pooling::average_with_padding) attributes["count_include_pad"] = std::int64_t{1};
    return move_axis(
        ir::standard(kind == Pooling::maximum ? "MaxPool" : "AveragePool", {move_axis(x, -1, 1)},
                     move_axis(result, -1, 1).type(), attributes),
        1, -1);
  }

  Pooling kind;
  Sliding sliding;
};

Value pool(const Call& call, Value x, Pooling kind) {
  const Sliding sliding(call, ir::to_dims(call.get<Shape>("kernel_shape")));
  return move_axis(ir::make<Pool>({move_axis(x, 1, -1)}, kind, sliding), -1, 1);
}

Value pixels_of(const Call& call, const Shape& kernel) {
  return window_pixels(move_axis(call[0], 1, -1), Sliding(call, ir::to_dims(kernel)));
}

std::vector<Value> define_max_pool(const Call& call) {
  const Value x = call[0];
  // Bytes are exact as floats, for which the kernels are tuned.
  const Value y = is_byte_integer(x.dtype())
                      ? cast(pool(call, cast(x, DType::float32), Pooling::maximum), x.dtype())
                      : pool(call, x, Pooling::maximum);
  if (call.output_count == 1) return {y};
  const Value planes = merge(merge(widen(x), 2, x.rank()), 0, 2);
  Value pixels = pixels_of(call, call.get<Shape>("kernel_shape"));
  // Padding repeats a window's first pixel, or it would win where all are minus infinity.
  const Value is_padding = less(pixels, like(pixels, 0));
  pixels = select(is_padding,
                  reduce(Fn::minimum, select(is_padding, extent(planes, 1), pixels), {1}), pixels);
  const Value windows =
      gather(pad_axis(planes, 1, 0, 1, -std::numeric_limits<double>::infinity()), pixels, 1);
  const Value taps = invoke("ArgMax", {windows}, {{"axis", std::int64_t{2}}});
  Value places = squeeze(invoke("GatherElements", {expand(pixels, shape_of(windows)), taps},
                                {{"axis", std::int64_t{2}}}),
                         {2});
  if (call.flag("storage_order")) {
    const std::vector<Value> coordinates = unravel(places, shape_of(x, 2, x.rank()));
    places = coordinates.back();
    for (auto axis = std::ssize(coordinates) - 1; axis-- > 0;)
      places = places * extent(x, axis + 2) + coordinates[axis];
  }
  return {y, reshape(places + positions_along(places, 0) * extent(planes, 1), shape_of(y))};
}

/// The p-norm, given a function that sums.
template <class Sum>
Value norm(const Call& call, const Sum& sum_up) {
  const auto p = static_cast<double>(call.integer("p", 2));
  require(p >= 1, "p is ", p, ": expected 1 or more");
  const Value x = apply(Fn::abs, {widen(call[0])});
  const Value sums = sum_up(p == 2 ? x * x : apply(Fn::pow, {x, like(x, p)}));
  return cast(norm_from_powers(sums, p), call[0].dtype());
}

Value define_lrn(const Call& call) {
  const Value x = widen(call[0]);
  const auto size = call.get<std::int64_t>("size");
  require(x.rank() >= 2 && size > 0, "expected a channel axis and a positive size");
  // The window slides over the channels, and the pixels stand in for channels.
  const Value rows = move_axis(merge(x * x, 2, x.rank()), 1, 2);
  const Call window{call.graph,
                    call.opset,
                    {rows},
                    {{"kernel_shape", Shape{size}}, {"pads", Shape{(size - 1) / 2, size / 2}}},
                    1};
  const Value sums = reshape(move_axis(pool(window, rows, Pooling::sum), 2, 1), shape_of(x));
  const Value base =
      sums * (call.get("alpha", 1e-4F) / static_cast<double>(size)) + call.get("bias", 1.0F);
  return cast(x * apply(Fn::exp, {apply(Fn::log, {base}) * -call.get("beta", 0.75F)}),
              call[0].dtype());
}

Value define_max_unpool(const Call& call) {
  const Value x = call[0];
  const auto& kernel = call.get<Shape>("kernel_shape");
  const Shape strides = call.get("strides", Shape(kernel.size(), 1));
  const Shape pads = call.get("pads", Shape(2 * kernel.size(), 0));
  require(kernel.size() == spatial_axes(x).size() && strides.size() == kernel.size() &&
              pads.size() == 2 * kernel.size(),
          "kernel_shape, strides and pads do not fit the shape ", x.shape());
  const auto list = [&](const Shape& values) { return call.graph.integers(values); };
  const Value margins = sum(split_axis(list(pads), 0, {2, -1}), {0});
  const Value natural = list_of(
      call.graph,
      {shape_of(x, 0, 2), (shape_of(x, 2, x.rank()) - 1) * list(strides) + list(kernel) - margins});
  require(!call[2] || std::ssize(call[2].type().integers()) == x.rank(), "output_shape must have ",
          x.rank(), " sizes");
  const Value shape = call[2] ? call[2] : natural;
  return reshape(invoke("ScatterElements", {flatten(filled(call.graph, 0, x.dtype(), {shape})),
                                            flatten(call[1]), flatten(x)}),
                 shape);
}

[[maybe_unused]] const bool has_pool_operators = ir::register_operators({
    {"AveragePool",
     [](const Call& call) {
       return pool(
           call, call[0],
           call.flag("count_include_pad") ? Pooling::average_with_padding : Pooling::average);
     }},
    {"GlobalLpPool",
     [](const Call& call) {
       return norm(call, [](Value x) { return reduce(Fn::add, x, spatial_axes(x)); });
     }},
    {"LRN", define_lrn},
    {"LpPool",
     [](const Call& call) {
       return norm(call, [&](Value x) { return pool(call, x, Pooling::sum); });
     }},
    {"MaxPool", define_max_pool},
    {"MaxUnpool", define_max_unpool},
});

}  // namespace

Value window_pixels(Value image, const Sliding& sliding, bool counts_padding) {
  const Value pooled = ir::make<Pool>({image}, Pooling::maximum, sliding);  // For its shape.
  Value pixels = filled(image.graph(), 0, DType::int64, {1, 1});
  for (std::int64_t index = 0; const Sliding::Axis& axis : sliding.axes()) {
    Value size = extent(image, index + 1);
    const Value outputs = extent(pooled, index + 1);
    Value places = unsqueeze(iota(outputs), {1}) * static_cast<double>(axis.stride) +
                   iota(image.graph().integers({axis.kernel})) * static_cast<double>(axis.dilation);
    if (counts_padding) {
      size = size + sliding.padding(index, size, outputs);
    } else {
      places = places - sliding.lead(index, size, outputs);
    }
    const Value outer = unsqueeze(pixels, {1, 3});
    const Value inner = unsqueeze(places, {0, 2});
    const Value is_inside =
        both(less_equal(like(size, 0), minimum(outer, inner)), less(inner, size));
    pixels = merge(merge(select(is_inside, outer * size + inner, like(size, -1)), 2, 4), 0, 2);
    ++index;
  }
  return pixels;
}

Value gather_windows(Value image, const Sliding& sliding, double filler) {
  return gather(pad_axis(merge(image, 1, image.rank() - 1), 1, 0, 1, filler),
                window_pixels(image, sliding), 1);
}

bool takes_maxima(const ir::Node& node) {
  const auto* pool = node.as<Pool>();
  return pool != nullptr && pool->kind == Pooling::maximum &&
         std::ranges::all_of(pool->sliding.axes(), [](const Sliding::Axis& axis) {
           return axis.dilation == 1 && std::max(axis.before, axis.after) < axis.kernel;
         });
}

}  // namespace syclone::ops
