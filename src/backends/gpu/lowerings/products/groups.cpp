#include "backends/gpu/lowerings/products/groups.hpp"

#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/gpu/matrix.hpp"
#include "backends/gpu/portable/mend.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::gpu {
namespace {

/// How many groups to take as one, so that the fewest steps of tiles cover them.
std::int64_t count_merged(std::int64_t groups, std::int64_t inputs, std::int64_t outputs,
                          DType type) {
  const std::int64_t step = row_bytes / size_of(type);
  const auto cost = [&](std::int64_t count) {
    const std::int64_t depth = count * inputs;
    const std::int64_t tiles = ceil_div<std::int64_t>(count * outputs, matrix::TallTile::columns);
    const bool is_aligned = depth * size_of(type) % vector_bytes == 0;
    return groups / count * ceil_div(depth, step) * (tiles + 1) * (is_aligned ? 1 : 2);
  };
  std::int64_t best = 1;
  for (std::int64_t count = 2; count * inputs <= 2 * step; ++count) {
    if (groups % count == 0 && cost(count) < cost(best)) best = count;
  }
  return best;
}

/// Lays the filters of `count` groups along the diagonal of one.
View merge_filters(Emitter& emit, const View& filter, std::int64_t groups, std::int64_t count) {
  const std::int64_t inputs = filter.shape().back();
  Extents shape = filter.shape();
  shape.back() *= count;
  View merged = emit.allocate(filter.dtype, shape);
  ops::copy(emit, ops::zero(emit, filter.dtype), merged);
  const auto by_group = [&](const View& view) {
    return ops::split_axis(ops::split_axis(view, 0, groups), 0, groups / count);
  };
  View diagonal = by_group(merged);
  diagonal.layout.shape.back() = inputs;
  diagonal.layout.strides[1] += inputs;
  ops::copy(emit, by_group(filter), diagonal);
  return merged;
}

/// Computes the results that are not numbers again, each from its own group alone.
void launch_mend(const ops::Conv& conv, Lowering& lowering, const View& given, const Window& window,
                 const View& result) {
  Emitter& emit = lowering.emitter();
  const View filter = ops::dense_input(lowering, 1, lowering.factor_type());
  const View image = ops::make_dense(emit, given, given.dtype);
  const std::int64_t columns = result.shape().back();
  ProductProblem p{.batches = to_int32(conv.groups),
                   .m = to_int32(result.layout.size() / columns),
                   .n = to_int32(columns / conv.groups),
                   .depth = to_int32(filter.shape().back()),
                   .a_row_stride = to_int32(image.shape().back()),
                   .b_row_stride = to_int32(filter.layout.size() / columns),
                   .c_row_stride = to_int32(columns),
                   .windowed = !conv.sliding.is_pointwise(),
                   .window = window};
  p.a_batch = Indexer({{conv.groups}, {p.depth}});
  p.b_batch = Indexer({{conv.groups}, {std::int64_t{p.n} * p.b_row_stride}});
  p.c_batch_stride = p.bias_batch_stride = p.n;
  const ops::PendingProduct product{p, image, filter, result, {lowering, conv.epilogue}};
  emit.launch([=](Binder& bind) { return portable::MendGroups{{product(bind)}}; },
              {.bytes = static_cast<double>(result.layout.size() * size_of(result.dtype))});
}

}  // namespace

View convolve_groups(const ops::Conv& conv, Lowering& lowering, const View& image,
                     const Window& window) {
  const DType type = lowering.factor_type();
  if (!uses_matrix_unit(lowering.emitter().target(), type, lowering.allows_tf32()))
    return conv.lower_by_gemm(lowering, image, window);
  const std::int64_t inputs = image.shape().back() / conv.groups;
  const std::int64_t count =
      count_merged(conv.groups, inputs, lowering.shape().back() / conv.groups, type);
  const ops::Conv merged(conv.sliding, conv.groups / count, conv.epilogue);
  const auto launcher = ops::ProductLauncher::make(lowering, conv.epilogue);
  View rows = image;
  const ProductProblem problem = merged.outline(lowering, *launcher, rows, window);
  View result = lowering.allocate_result();
  ops::RightFactor filter = merged.right_factor(result.layout.rank());
  if (count > 1) {
    filter.name += concat(" from ", conv.groups);
    filter.regroup = [groups = conv.groups, count](Emitter& emit, const View& view) {
      return merge_filters(emit, view, groups, count);
    };
  }
  launcher->launch(problem, rows, filter, result);
  // Zero times another group's infinity is not zero. See also `vendor_gemms`.
  if (count > 1 || (problem.windowed && problem.depth * size_of(type) % row_bytes != 0))
    launch_mend(conv, lowering, image, window, result);
  return result;
}

}  // namespace syclone::gpu
