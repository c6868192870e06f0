// Pooling, and the operators that undo a sliding window.
#include "kernels/portable/sample.hpp"
#include "ops/build.hpp"
#include "ops/window.hpp"

namespace syclone::ops {
namespace {

using Kind = StencilProblem::Kind;

/// On a channels-last image.
struct Pool final : ir::Op {
  Pool(Kind kind, Sliding sliding) : kind(kind), sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    return {x.dtype, sliding.result_shape(x.shape, x.shape.back())};
  }

  ir::View lower(ir::Lowering& lowering) const override {
    return launch_stencil(lowering, kind,
                          sliding.window(ir::to_shape(lowering.operands()[0].shape)));
  }

  Kind kind;
  Sliding sliding;
};

/// For each window over one channel of a channels-first image, and each of its taps, the position
/// in that channel, or -1 in the padding.
struct WindowPixels final : ir::Op {
  WindowPixels(Sliding sliding, std::int64_t taps) : sliding(std::move(sliding)), taps(taps) {}

  static ir::Dims plane(ir::Dims image) {
    image.erase(image.begin());
    image.front() = 1;
    image.emplace_back(1);
    return image;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int64, {product(sliding.result_shape(plane(operands[0].shape), 1)), taps}};
  }
  [[nodiscard]] ir::Role role(std::size_t /*operand*/) const override { return ir::Role::shape; }

  ir::View lower(ir::Lowering& lowering) const override {
    ir::View result = lowering.allocate_result();
    lowering.emitter().launch([result, window = sliding.window(ir::to_shape(plane(
                                           lowering.operands()[0].shape)))](ir::Binder& bind) {
      return portable::WindowPixels{window, bind.write(result).as<std::int64_t>(),
                                    static_cast<std::uint32_t>(result.layout.size())};
    });
    return result;
  }

  Sliding sliding;
  std::int64_t taps;
};

Value pool(const Call& call, Value x, Kind kind) {
  const Sliding sliding(call, ir::to_dims(call.get<Shape>("kernel_shape")));
  return move_axis(ir::make<Pool>({move_axis(x, 1, -1)}, kind, sliding), -1, 1);
}

Value window_pixels(const Call& call, const Shape& kernel) {
  const Sliding sliding(call, ir::to_dims(kernel));
  return ir::make<WindowPixels>({call[0]}, sliding, element_count(kernel));
}

std::vector<Value> define_max_pool(const Call& call) {
  const Value x = call[0];
  const Value y = pool(call, x, Kind::maximum);
  if (call.output_count == 1) return {y};
  const Value planes = merge(merge(widen(x), 2, x.rank()), 0, 2);
  const Value pixels = window_pixels(call, call.get<Shape>("kernel_shape"));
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
  return cast(p == 2 ? apply(Fn::sqrt, {sum_up(x * x)})
                     : apply(Fn::pow, {sum_up(apply(Fn::pow, {x, like(x, p)})), like(x, 1 / p)}),
              call[0].dtype());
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
  const Value sums = reshape(move_axis(pool(window, rows, Kind::sum), 2, 1), shape_of(x));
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
  const Value y = reshape(
      invoke("ScatterElements",
             {flatten(filled(call.graph, 0, x.dtype(), {natural})), flatten(call[1]), flatten(x)}),
      natural);
  return call[2] ? invoke("Pad", {y, list_of(call.graph, {natural * 0, call[2] - natural})}) : y;
}

Value define_col2im(const Call& call) {
  const Value columns = input_of_rank(call, 0, 3);
  const Shape block = ir::fixed_integers(call[2]);
  Call window = call;
  window.inputs = {
      filled(call.graph, 0, columns.dtype(),
             {extent(columns, 0), extent(columns, 1) / static_cast<double>(element_count(block)),
              call[1]})};
  const Value planes = merge(window[0], 2, window[0].rank());
  const Value pixels = flatten(transpose(window_pixels(window, block), {1, 0}));
  const Value updates = reshape_to(columns, {shape_of(planes, 0, 2), extent(pixels, 0)});
  // What falls in the padding goes to a spare place at the end.
  const Value sums = invoke("ScatterElements",
                            {pad_axis(planes, 2, 0, 1), expand(pixels, shape_of(updates)), updates},
                            {{"axis", std::int64_t{2}}, {"reduction", "add"}});
  return reshape(narrow(sums, 2, 0, extent(planes, 2)), shape_of(window[0]));
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"AveragePool",
     [](const Call& call) {
       return pool(call, call[0],
                   call.flag("count_include_pad") ? Kind::average_with_padding : Kind::average);
     }},
    {"Col2Im", define_col2im},
    {"GlobalLpPool",
     [](const Call& call) {
       return norm(call, [](Value x) { return reduce(Fn::add, x, spatial_axes(x)); });
     }},
    {"LRN", define_lrn},
    {"LpPool",
     [](const Call& call) {
       return norm(call, [&](Value x) { return pool(call, x, Kind::sum); });
     }},
    {"MaxPool", define_max_pool},
    {"MaxUnpool", define_max_unpool},
});

}  // namespace
}  // namespace syclone::ops
