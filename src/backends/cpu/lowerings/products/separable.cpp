// Runs a depthwise convolution and its neighbours band by band, or one after the other.
#include "backends/cpu/lowerings/products/separable.hpp"

#include <deque>

#include "backends/cpu/conv/depthwise.hpp"
#include "backends/cpu/lowerings/products/conv.hpp"
#include "backends/cpu/lowerings/products/stage.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::cpu {
namespace {

std::deque<StageTypes> infer_stages(const SeparableConv& op, const ir::Operands& operands) {
  std::deque<StageTypes> stages;
  std::size_t offset = 0;
  for (const ops::Conv* conv : {op.before.get(), op.middle.get(), op.after.get()}) {
    if (conv == nullptr) continue;
    const ir::Type& image = stages.empty() ? operands[0] : stages.back().result;
    StageTypes& stage = stages.emplace_back(StageTypes{conv, offset});
    stage.operands.push_back(image);
    for (std::size_t index = 1; index < conv->epilogue.operand_count(); ++index)
      stage.operands.push_back(operands[++offset]);
    stage.result = conv->infer(stage.operands);
    ir::check_limits(stage.result);
  }
  return stages;
}

enum class Schedule : std::uint8_t { in_turn, in_bands };

std::string to_string(Schedule schedule) {
  return schedule == Schedule::in_bands ? "in bands" : "in turn";
}

/// An image that only passes through the kernel's own memory.
View unstored(const ir::Type& type) {
  return {-1, type.dtype, Layout::dense(ir::to_extents(type.shape))};
}

ops::PendingProduct prepare_product(Lowering& whole, const StageTypes& stage, View image) {
  StageLowering lowering(whole, stage, image);
  const GemmLauncher launcher(lowering, stage.conv->epilogue, Words::floats);
  const ProductProblem outline = outline_conv(*stage.conv, lowering, launcher, image);
  ops::PendingProduct product =
      launcher.prepare(outline, stage.conv->right_factor(stage.result.rank()));
  if (image.buffer >= 0) product.a = image;
  return product;
}

View lower_in_bands(const SeparableConv& op, Lowering& whole, const std::deque<StageTypes>& stages,
                    const Window& window) {
  const StageTypes& middle = stages[op.before ? 1 : 0];
  const View result = whole.allocate_result();
  std::optional<View> image;
  std::optional<ops::PendingProduct> before;
  std::optional<ops::PendingProduct> after;
  if (op.before) {
    before = prepare_product(whole, stages.front(), whole.input(0));
  } else {
    image = ops::dense_input(whole, 0, DType::float32);
  }
  if (op.after) {
    after = prepare_product(whole, stages.back(), unstored(middle.result));
    after->c = result;
  }
  StageLowering lowering(whole, middle, {});
  const View filter = ops::Conv::depthwise_filter(lowering);
  const ops::PendingEpilogue epilogue(lowering, op.middle->epilogue, DType::float32);
  const std::int64_t channels = lowering.shape().back();
  const std::int64_t size = element_count(lowering.shape());

  Work work{2.0 * static_cast<double>(size * window.taps())};
  for (const auto& product : {before, after})
    work.operations += product ? ops::work_of(product->outline).operations : 0;
  whole.emitter().launch(
      [=](Binder& bind) {
        const auto gemm =
            [&](const std::optional<ops::PendingProduct>& product) -> std::optional<Gemm> {
          if (!product) return std::nullopt;
          return Gemm((*product)(bind), blockings_for(product->outline).front(), 1);
        };
        const StencilProblem stencil{StencilProblem::Kind::weighted,
                                     image ? bind.read(*image) : Source{},
                                     bind.read(filter),
                                     after ? Sink{} : bind.write(result),
                                     window,
                                     static_cast<std::int32_t>(size / channels),
                                     Divisor(channels),
                                     epilogue(bind)};
        return Separable{gemm(before), stencil, gemm(after)};
      },
      work);
  return result;
}

}  // namespace

ir::Type SeparableConv::infer(const ir::Operands& operands) const {
  return infer_stages(*this, operands).back().result;
}

View SeparableConv::lower(Lowering& lowering) const {
  const std::deque<StageTypes> stages = infer_stages(*this, lowering.operands());
  const Shape image = ir::to_shape(stages[before ? 1 : 0].operands[0].shape);
  const Window window = middle->sliding.window(image);
  if (Separable::fits(window, image.back()) && product(lowering.operands()[0].shape) != 0) {
    Emitter& emit = lowering.emitter();
    const bool pays = Separable::pays(window, image.front(), emit.target().compute_units);
    const std::string problem = concat(
        image.front(), " images of ", lowering.operands()[0].shape.back(), ", ", image.back(),
        " and ", lowering.type().shape.back(), " channels, depthwise ", ops::describe(window));
    const std::vector schedules{pays ? Schedule::in_bands : Schedule::in_turn, Schedule::in_turn,
                                Schedule::in_bands};
    if (emit.choose(problem, schedules) == Schedule::in_bands)
      return lower_in_bands(*this, lowering, stages, window);
  }
  View view = lowering.input(0);
  for (const StageTypes& stage : stages) {
    StageLowering part(lowering, stage, view);
    view = product(stage.result.shape) == 0 ? part.allocate_result() : lower_op(*stage.conv, part);
  }
  return view;
}

}  // namespace syclone::cpu
