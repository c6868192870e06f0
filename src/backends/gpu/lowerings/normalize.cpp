// Softmax and norms on a GPU, and their gradients.
#include "ops/nn/normalize.hpp"

#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/lines.hpp"
#include "backends/gpu/lowerings/normalize.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/norms.hpp"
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

constexpr int max_short_runs = 4;

int short_run_width(std::int32_t columns) {
  return columns % 8 == 0 ? 8 : columns % quad == 0 ? quad : 1;
}

bool are_short_rows(const Target& target, const Lines& lines) {
  if (lines.inner != 1 || target.sub_group_sizes.empty()) return false;
  // Few rows that fill a sub-group are done sooner by the kernel for those.
  const int most = lines.outer > 4 * target.compute_units ? max_short_runs : 2;
  return lines.length / short_run_width(lines.length) <=
         most * std::ranges::min(target.sub_group_sizes);
}

/// Many rows get small teams, whose work-items have several loads in flight. Few get large ones.
template <int Width>
void launch_short_rows(Emitter& emit, const ops::PendingNormalize& pending) {
  constexpr std::int64_t items_per_unit = 1024;
  const Target& target = emit.target();
  const int runs = pending.outline.columns / Width;
  const bool are_many =
      std::int64_t{pending.outline.rows} * runs > items_per_unit * target.compute_units;
  const int shift = std::min(
      ceil_log2(are_many ? std::max(ceil_div(runs, max_short_runs), std::min(runs, 2)) : runs),
      ceil_log2(std::ranges::min(target.sub_group_sizes)));
  const auto launch = [&]<int Runs>(std::integral_constant<int, Runs>) {
    emit.launch(
        [=](Binder& bind) { return NormalizeShortRows<Width, Runs>{pending(bind), shift}; });
  };
  if (runs <= 1 << shift) return launch(std::integral_constant<int, 1>());
  if (runs <= 3 << shift) return launch(std::integral_constant<int, 3>());
  launch(std::integral_constant<int, max_short_runs>());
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
  if (are_short_rows(emit.target(), lines)) {
    const ops::PendingNormalize pending(op, lowering);
    const int width = short_run_width(lines.length);
    (width == 1      ? launch_short_rows<1>
     : width == quad ? launch_short_rows<quad>
                     : launch_short_rows<8>)(emit, pending);
    return pending.result;
  }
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
