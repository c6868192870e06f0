// Softmax and norms on a GPU, and their gradients.
#include "ops/nn/normalize.hpp"

#include <algorithm>
#include <functional>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/lines.hpp"
#include "backends/gpu/lowerings/normalize.hpp"
#include "backends/gpu/training.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::gpu {
namespace {

template <class Op>
bool supports_normalizing(const Op& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype);
}

template <bool IsLayerNorm>
void launch_normalize(Emitter& emit, const ops::PendingNormalize& pending) {
  if (pending.outline.columns % quad == 0) {
    emit.launch([pending](Binder& bind) { return Normalize<quad, IsLayerNorm>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return Normalize<1, IsLayerNorm>{pending(bind)}; });
  }
}

/// The order in which a view's axes lie in memory, outermost first.
Axes memory_order(const Layout& layout) {
  Axes order = all_axes(layout.rank());
  std::ranges::stable_sort(order, std::greater(), [&](auto axis) { return layout.strides[axis]; });
  return order;
}

/// Normalises lines where they lie, and gives a result that lies in the same order.
std::optional<View> normalize_lines(const ops::Normalize& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const Layout given = lowering.input(0).layout;
  Axes order = memory_order(given);
  if (!given.transposed(order).is_dense()) order = all_axes(given.rank());
  const Axes back = inverse_permutation(order);
  const Layout layout = given.transposed(order);
  const Lines lines = Lines::along(layout.shape, back.back());
  if (suits_row_teams(emit.target(), lines)) return std::nullopt;

  const View x = ops::make_dense(emit, lowering.input(0).with(layout), lowering.input(0).dtype);
  const View result = emit.allocate(lowering.storage(), layout.shape);
  if (op.kind == ops::Normalize::Kind::layer_norm) {
    launch_along_lines(
        emit, lines, x, result,
        [scale = ops::dense_input(lowering, 1, DType::float32),
         bias = ops::dense_input(lowering, 2, DType::float32), epsilon = op.epsilon](Binder& bind) {
          return job::LayerNorm{bind.read(scale).as<float>(), bind.read(bias).as<float>(), epsilon};
        });
  } else {
    const job::Softmax job{op.kind == ops::Normalize::Kind::log_softmax};
    launch_along_lines(emit, lines, x, result, [job](Binder&) { return job; });
  }
  return result.with(result.layout.transposed(back));
}

View lower_normalize(const ops::Normalize& op, Lowering& lowering) {
  if (const auto result = normalize_lines(op, lowering)) return *result;
  const ops::PendingNormalize pending(op, lowering);
  if (op.kind == ops::Normalize::Kind::layer_norm) {
    launch_normalize<true>(lowering.emitter(), pending);
  } else {
    launch_normalize<false>(lowering.emitter(), pending);
  }
  return pending.result;
}

View lower_standardize(const ops::Standardize& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View given = lowering.input(0);
  const auto count = std::ssize(op.axes);
  const bool are_adjacent = count > 0 && op.axes.back() - op.axes.front() < count;
  const std::int64_t rank = given.layout.rank();
  const Axes order = are_adjacent ? all_axes(rank) : op.as_rows(rank);
  const std::int64_t first = are_adjacent ? op.axes.front() : rank - count;
  const View x = ops::make_dense(emit, given.with(given.layout.transposed(order)), given.dtype);
  const auto size = [&](auto from, auto to) { return to_int32(x.layout.axes(from, to).size()); };
  const View result = emit.allocate(lowering.storage(), x.shape());
  launch_along_lines(emit, {size(0, first), size(first, first + count), size(first + count, rank)},
                     x, result,
                     [job = job::LayerNorm{nullptr, nullptr, op.epsilon}](Binder&) { return job; });
  return result.with(result.layout.transposed(inverse_permutation(order)));
}

View lower_normalize_gradient(const ops::NormalizeGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingNormalizeGradient pending(op, lowering);
  if (pending.outline.columns % quad == 0) {
    emit.launch([pending](Binder& bind) { return NormalizeGradient<quad>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return NormalizeGradient<1>{pending(bind)}; });
  }
  return pending.result;
}

bool supports_rms_norm(const ops::RmsNorm& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && ops::computes_in_float(fit.operands[0].dtype);
}

View lower_rms_norm(const ops::RmsNorm& op, Lowering& lowering) {
  const auto pending = ops::PendingRmsNorm::of(op, lowering);
  launch_rms_norm(lowering.emitter(), pending);
  return pending.result;
}

[[maybe_unused]] const bool has_normalizing =
    add_lowering(kernels, lower_rms_norm, supports_rms_norm) &&
    add_lowering(kernels, lower_standardize, supports_normalizing<ops::Standardize>) &&
    add_lowering(kernels, lower_normalize, supports_normalizing<ops::Normalize>) &&
    add_lowering(kernels, lower_normalize_gradient, supports_normalizing<ops::NormalizeGradient>);

}  // namespace

void launch_rms_norm(Emitter& emit, const ops::PendingRmsNorm& pending) {
  if (pending.input.shape().back() % 8 == 0) {
    emit.launch([pending](Binder& bind) { return RmsNorm<8>{pending(bind)}; });
  } else {
    emit.launch([pending](Binder& bind) { return RmsNorm<1>{pending(bind)}; });
  }
}

}  // namespace syclone::gpu
