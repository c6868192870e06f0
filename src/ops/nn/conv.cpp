#include "ops/nn/conv.hpp"

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/view.hpp"

namespace syclone::ops {

std::optional<std::int32_t> even_stride(const Layout& layout) {
  const auto run = layout.reshaped({layout.size()});
  return run ? std::optional(static_cast<std::int32_t>(run->strides.front())) : std::nullopt;
}

bool is_tunable_gemm(const Conv& conv, const Fit& fit) {
  const ir::Type& filter = fit.operands[1];
  return conv.uses_gemm(filter.shape) && is_tunable(conv.epilogue, fit.dtype, filter);
}

ir::Type Conv::infer(const ir::Operands& operands) const {
  const ir::Type& x = operands[0];
  const ir::Type& w = operands[1];
  require(epilogue.quantization || x.dtype == w.dtype, "the image is ", x.dtype,
          ", but the filter is ", w.dtype);
  require(!differ(x.shape.back(), w.shape.back() * groups), "the image has ", x.shape.back(),
          " channels, but the filter expects ", w.shape.back() * groups);
  require(!differ(floor_div(w.shape.front(), groups) * groups, w.shape.front()), w.shape.front(),
          " output channels cannot form ", groups, " groups");
  return {epilogue.quantization ? epilogue.quantization->result : x.dtype,
          sliding.result_shape(x.shape, w.shape.front())};
}

View Conv::depthwise_filter(Lowering& lowering) {
  return lowering.prepared(1, "depthwise filter", [&](Emitter& emit, const View& view) {
    Axes order = all_axes(view.layout.rank());
    std::swap(order.front(), order.back());
    return make_dense(emit, view.with(view.layout.transposed(order)), wide_type(view.dtype));
  });
}

RightFactor Conv::right_factor(std::int64_t rank) const {
  return {.name = concat("filter of ", groups, " groups"),
          .arrange = [groups = groups](const View& view) { return split_axis(view, 0, groups); },
          .tap_axes = rank - 2,
          .batch = {groups}};
}

ProductProblem Conv::outline(Lowering& lowering, const ProductLauncher& launcher, View& image,
                             const Window& window) const {
  Emitter& emit = lowering.emitter();
  const std::int64_t spatial_rank = image.layout.rank() - 2;
  image = launcher.rows(emit, split_axis(image, spatial_rank + 1, groups), true);

  const Shape shape = lowering.shape();
  const auto channels = static_cast<std::int32_t>(image.shape().back());
  ProductProblem p;
  p.batches = static_cast<std::int32_t>(groups);
  p.m = static_cast<std::int32_t>(element_count(shape) / shape.back());
  p.c_row_stride = static_cast<std::int32_t>(shape.back());
  p.n = p.c_batch_stride = p.bias_batch_stride = p.c_row_stride / p.batches;
  p.depth = channels;
  p.a_row_stride = image.layout.is_dense()
                       ? channels * p.batches
                       : even_stride(image.layout.axes(0, spatial_rank + 1)).value_or(0);
  p.a_batch = Indexer({{groups}, {channels}});
  p.windowed = !sliding.is_pointwise();
  p.window = window;
  return p;
}

View Conv::lower_by_gemm(Lowering& lowering, View image, const Window& window) const {
  const auto launcher = ProductLauncher::make(lowering, epilogue);
  const ProductProblem problem = outline(lowering, *launcher, image, window);
  View result = lowering.allocate_result();
  launcher->launch(problem, image, right_factor(result.layout.rank()), result);
  return result;
}

View Conv::lower(Lowering& lowering) const {
  const View image = lowering.input(0);
  const Window window = sliding.window(image.shape());
  if (uses_gemm(lowering.operands()[1].shape)) return lower_by_gemm(lowering, image, window);
  return launch_stencil(lowering, StencilProblem::Kind::weighted, window,
                        depthwise_filter(lowering), epilogue);
}

Value Conv::decompose(Value result) const {
  ir::Attributes attributes = sliding.attributes();
  attributes["group"] = groups;
  const Values operands{move_axis(result.input(0), -1, 1), move_axis(result.input(1), -1, 1)};
  return move_axis(ir::standard("Conv", operands, move_axis(result, -1, 1).type(), attributes), 1,
                   -1);
}

namespace {

Value define_conv(const Call& call) {
  const Value w = call[1];
  require(w.rank() >= 3, "expected a filter of at least 3 axes, but its shape is ", w.shape());
  const ir::Dims kernel(w.shape().begin() + 2, w.shape().end());
  const Sliding sliding(call, kernel);
  require(ir::to_dims(call.get("kernel_shape", ir::to_shape(kernel))) == kernel,
          "kernel_shape does not match the filter's shape ", w.shape());
  const std::int64_t groups = call.integer("group", 1);
  require(0 < groups && groups <= max_elements, "group is ", groups,
          ": expected a positive number");
  Value y = ir::make<Conv>({move_axis(call[0], 1, -1), move_axis(w, 1, -1)}, sliding, groups,
                           EpilogueSpec{});
  if (const Value bias = call[2]) {
    require(bias.rank() == 1 && !differ(bias.shape().front(), w.shape().front()),
            "expected a bias of the shape [", w.shape().front(), "], but got ", bias.shape());
    y = y + bias;
  }
  return move_axis(y, -1, 1);
}

[[maybe_unused]] const bool has_conv_operators = ir::register_operators({{"Conv", define_conv}});

}  // namespace
}  // namespace syclone::ops
