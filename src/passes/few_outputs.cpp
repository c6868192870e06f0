#include "ops/build.hpp"
#include "ops/nn/conv.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

ir::Graph spread_few_outputs(const ir::Graph& graph) {
  constexpr std::int64_t max_outputs = 4;
  constexpr std::int64_t max_columns = 64;
  constexpr std::int64_t min_depth = 16;
  constexpr std::int64_t column_unit = 8;
  return rewrite(graph, [](const Site& site) -> Value {
    const auto* conv = site.node().as<ops::Conv>();
    if (conv == nullptr || conv->groups != 1 || conv->epilogue.operand_count() != 2 ||
        !conv->sliding.has_own_padding() || site.node().type.dtype != DType::float32)
      return {};
    const Value x = site.operands()[0];
    const Value filter = site.operands()[1];
    std::vector<ops::Sliding::Axis> axes = conv->sliding.axes();
    const ops::Sliding::Axis line = axes.back();
    if (!filter.node().is_fixed() || !all_constant(filter.shape()) ||
        !ops::can_reshape_to(site.node().type.shape))
      return {};
    const std::int64_t outputs = filter.shape().front().value();
    const std::int64_t columns = outputs * line.kernel;
    if (outputs == 0 || outputs > max_outputs || line.kernel == 1 || line.stride != 1 ||
        columns > max_columns || filter.shape().back().value() < min_depth)
      return {};

    const std::int64_t axis = x.rank() - 2;
    const Value by_tap = ops::unsqueeze(ops::merge(ops::move_axis(filter, axis, 0), 0, 2), {axis});
    axes.back() = {.kernel = 1, .before = line.before, .after = line.after};
    const Value terms = ir::make<ops::Conv>(
        {x, ops::pad_axis(by_tap, 0, 0, round_up(columns, column_unit) - columns)},
        ops::Sliding(axes), 1, conv->epilogue);
    const ir::Dim width = site.node().type.shape[axis];
    Value sum;
    for (std::int64_t tap = 0; tap < line.kernel; ++tap) {
      const std::int64_t first = tap * line.dilation;
      const Value term = ops::slice(terms, x.graph().integers({first, tap * outputs}),
                                    x.graph().sizes({width + first, (tap + 1) * outputs}),
                                    {axis, axis + 1}, {1, 1});
      // The shape rule of a slice cannot always tell that its bounds lie within the axis.
      const Value whole = ops::reshape_exactly(term, site.node().type.shape);
      sum = sum ? sum + whole : whole;
    }
    return sum;
  });
}

}  // namespace syclone::passes
