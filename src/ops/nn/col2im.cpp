// Adding windows up into the image that they slide over.
#include "ops/nn/col2im.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/window.hpp"

namespace syclone::ops {

constinit decltype(tuned_col2im) tuned_col2im;

namespace {

template <class List>
List with_channels_last(List shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

/// Operands: [batch, channel * tap, window], and the result's shape, with its channels first.
struct Col2Im final : ir::Op {
  explicit Col2Im(Sliding sliding) : sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& columns = operands[0].shape;
    const ir::Dims image = operands[1].integers();
    const ir::Dims windows = sliding.result_shape(with_channels_last(image), 1);
    require(!differ(columns[1], image[1] * sliding.taps()) &&
                !differ(columns[2], product(std::span(windows).subspan(1))),
            "columns of shape ", columns, " are not the windows of an image of shape ", image);
    return {operands[0].dtype, image};
  }

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::integers;
  }

  View lower(Lowering& lowering) const override {
    const View columns = dense_input(lowering, 0, lowering.storage());
    View result = lowering.allocate_result();
    const Window window = sliding.window(with_channels_last(result.shape()));
    visit_arithmetic(lowering.type().dtype, [&]<class T>(T) {
      lowering.emitter().launch([=, target = lowering.emitter().target()](Binder& bind) {
        const Col2ImProblem problem{bind.read(columns), bind.write(result), window,
                                    to_int32(result.shape()[0] * result.shape()[1])};
        auto tuned = tuned_col2im(target, problem);
        return tuned ? *std::move(tuned)
                     : Launch(portable::Col2Im<T>{
                           problem, static_cast<std::uint32_t>(result.layout.size())});
      });
    });
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value image = filled(result.graph(), 0, result.dtype(), {result.input(1)});
    const Value planes = merge(image, 2, image.rank());
    const Value pixels =
        flatten(transpose(window_pixels(move_axis(image, 1, -1), sliding), {1, 0}));
    const Value updates = reshape_to(result.input(0), {shape_of(planes, 0, 2), extent(pixels, 0)});
    // What falls in the padding goes to a spare place at the end.
    const Value sums = add_slices(pad_axis(planes, 2, 0, 1), pixels, updates, 2);
    return reshape(narrow(sums, 2, 0, extent(planes, 2)), shape_of(image));
  }

  Sliding sliding;
};

Value define_col2im(const Call& call) {
  const Value columns = input_of_rank(call, 0, 3);
  const Shape block = ir::fixed_integers(call[2]);
  const Value shape = list_of(
      call.graph, {extent(columns, 0),
                   extent(columns, 1) / static_cast<double>(element_count(block)), call[1]});
  Call window = call;
  window.inputs = {filled(call.graph, 0, columns.dtype(), {shape})};
  return ir::make<Col2Im>({columns, shape}, Sliding(window, ir::to_dims(block)));
}

[[maybe_unused]] const bool has_col2im_operators =
    ir::register_operators({{"Col2Im", define_col2im}});

}  // namespace
}  // namespace syclone::ops
