// Convolution.
#include <array>

#include "graph/registry.hpp"
#include "kernels/gpu/kernels.hpp"
#include "ops/elementwise.hpp"
#include "ops/map.hpp"
#include "ops/view.hpp"
#include "ops/window.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::View;

/// Splits one axis in two, which strides can always express.
View split_axis(View view, std::int64_t axis, std::int64_t outer) {
  auto& [shape, strides, offset] = view.layout;
  shape[axis] /= outer;
  strides.insert(strides.begin() + axis, strides[axis] * shape[axis]);
  shape.insert(shape.begin() + axis, outer);
  return view;
}

/// Writes the padding of the last `count` spatial axes out, and takes it from the window.
View write_padding(ir::Emitter& emit, const View& image, Window& window, std::int64_t count,
                   DType dtype) {
  Shape before(image.shape().size());
  Shape after(image.shape().size());
  const std::array axes{&window.x, &window.y, &window.z};
  for (std::int64_t index = 0; index < count; ++index) {
    Window::Axis& axis = *axes.at(index);
    axis.input += axis.pad_before + axis.pad_after;
    before.end()[-2 - index] = std::exchange(axis.pad_before, 0);
    after.end()[-2 - index] = std::exchange(axis.pad_after, 0);
  }
  return pad(emit, image, before, after, zero(emit, dtype), dtype);
}

bool is_pointwise(const Window& window) {
  return std::ranges::all_of(std::array{window.z, window.y, window.x},
                             [](const Window::Axis& axis) {
                               return axis.kernel.value() == 1 && axis.stride == 1 &&
                                      axis.pad_before + axis.pad_after == 0;
                             });
}

/// The image is [batch, spatial..., channel], and the filter [output, spatial..., input of a
/// group].
struct Conv final : Product {
  Conv(Sliding sliding, std::int64_t groups, const Tail& tail)
      : Product(tail), sliding(std::move(sliding)), groups(groups) {}

  [[nodiscard]] ir::OpPtr with(const Tail& other) const override {
    return std::make_shared<Conv>(sliding, groups, other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t /*rank*/) const override { return 0; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    const ir::Type& w = operands[1];
    require(x.dtype == w.dtype, "the image is ", x.dtype, ", but the filter is ", w.dtype);
    require(!differ(x.shape.back(), w.shape.back() * groups), "the image has ", x.shape.back(),
            " channels, but the filter expects ", w.shape.back() * groups);
    require(!differ(floor_div(w.shape.front(), groups) * groups, w.shape.front()), w.shape.front(),
            " output channels cannot form ", groups, " groups");
    return {x.dtype, sliding.result_shape(x.shape, w.shape.front())};
  }

  View lower(ir::Lowering& lowering) const override {
    const Shape image = ir::to_shape(lowering.operands()[0].shape);
    const bool depthwise =
        groups > 1 && image.back() == groups && lowering.shape().back() == groups;
    return depthwise ? lower_depthwise(lowering, sliding.window(image))
                     : lower_as_product(lowering, sliding.window(image));
  }

  Sliding sliding;
  std::int64_t groups;

 private:
  View lower_depthwise(ir::Lowering& lowering, const Window& window) const {
    const DType dtype = lowering.type().dtype == DType::float64 ? DType::float64 : DType::float32;
    const View weights =
        lowering.prepared(1, "depthwise filter", [&](ir::Emitter& emit, const View& view) {
          Axes order = all_axes(view.layout.rank());
          std::swap(order.front(), order.back());
          return make_dense(emit, view.with(view.layout.transposed(order)), dtype);
        });
    return launch_stencil(lowering, StencilProblem::Kind::weighted, window, weights, tail);
  }

  View lower_as_product(ir::Lowering& lowering, Window window) const {
    constexpr std::int64_t few_channels = 16;
    using gpu::GemmSchedule;
    ir::Emitter& emit = lowering.emitter();
    const ProductLauncher launcher(lowering);
    View x = lowering.input(0);
    const std::int64_t spatial_rank = x.layout.rank() - 2;

    // With few channels, the CPU does better to read a row of the window as one long tap.
    std::int32_t joined_taps = 1;
    if (launcher.kernels() == KernelFamily::cpu && groups == 1 && x.shape().back() < few_channels &&
        window.x.dilation == 1 && window.x.kernel.value() > 1) {
      x = write_padding(emit, x, window, 1, launcher.factor_type());
      joined_taps = std::exchange(window.x.kernel, Divisor(1)).value();
    } else if (launcher.kernels() == KernelFamily::gpu &&
               GemmSchedule::mask_bits(window.z) + GemmSchedule::mask_bits(window.y) +
                       GemmSchedule::mask_bits(window.x) >
                   GemmSchedule::max_mask_bits) {
      x = write_padding(emit, x, window, spatial_rank, launcher.factor_type());
    }
    const View a = launcher.rows(emit, split_axis(x, spatial_rank + 1, groups), true);
    const View b = lowering.prepared(
        1, concat("filter of ", groups, " groups"), [&](ir::Emitter& target, const View& view) {
          return launcher.right_factor(target, split_axis(view, 0, groups), spatial_rank + 1);
        });

    const Shape shape = lowering.shape();
    const auto channels = static_cast<std::int32_t>(a.shape().back());
    ProductProblem p;
    p.batches = static_cast<std::int32_t>(groups);
    p.m = static_cast<std::int32_t>(element_count(shape) / shape.back());
    p.c_row_stride = static_cast<std::int32_t>(shape.back());
    p.n = p.c_batch_stride = p.bias_batch_stride = p.c_row_stride / p.batches;
    p.depth = channels * joined_taps;
    p.a_row_stride = channels * p.batches;
    p.b_row_stride = static_cast<std::int32_t>(b.layout.strides[1]);
    p.a_batch = Indexer({{groups}, {channels}});
    p.b_batch = Indexer(b.layout.axes(0, 1));
    p.windowed = joined_taps > 1 || !is_pointwise(window);
    p.window = window;
    return launcher.launch(p, a, b, tail, lowering.allocate_result());
  }
};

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
  Value y =
      ir::make<Conv>({move_axis(call[0], 1, -1), move_axis(w, 1, -1)}, sliding, groups, Tail{});
  if (const Value bias = call[2]) {
    require(bias.rank() == 1 && !differ(bias.shape().front(), w.shape().front()),
            "expected a bias of the shape [", w.shape().front(), "], but got ", bias.shape());
    y = y + bias;
  }
  return move_axis(y, -1, 1);
}

[[maybe_unused]] const bool registered = ir::register_operators({{"Conv", define_conv}});

}  // namespace
}  // namespace syclone::ops
