// Softmax and norms on the CPU, and their gradients.
#include "ops/nn/normalize.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/nn/group_norm.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/group_norm.hpp"
#include "ops/nn/rms_norm.hpp"

namespace syclone::cpu {
namespace {

template <class Op>
bool supports_normalizing(const Op& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype);
}

View lower_normalize(const ops::Normalize& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingNormalize pending(op, lowering, DType::float32);
  emit.launch([pending, threads = emit.target().compute_units](Binder& bind) {
    return Normalize(pending(bind), threads);
  });
  return pending.result;
}

/// The kernel takes rows, so other lines are turned there and back.
View lower_standardize(const ops::Standardize& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View given = lowering.input(0);
  const std::int64_t rank = given.layout.rank();
  const Axes order = op.as_rows(rank);
  const View x = ops::make_dense(emit, given.with(given.layout.transposed(order)), DType::float32);
  const View rows = emit.allocate(DType::float32, x.shape());
  const std::int64_t columns = x.layout.axes(rank - std::ssize(op.axes), rank).size();
  emit.launch([=, epsilon = op.epsilon, threads = emit.target().compute_units](Binder& bind) {
    return Normalize({.kind = NormalizeProblem::Kind::layer_norm,
                      .input = bind.read(x),
                      .output = bind.write(rows),
                      .rows = to_int32(x.layout.size() / columns),
                      .columns = to_int32(columns),
                      .epsilon = epsilon},
                     threads);
  });
  return ops::make_dense(emit, rows.with(rows.layout.transposed(inverse_permutation(order))),
                         lowering.storage());
}

View lower_group_norm(const ops::GroupNorm& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingGroupNorm pending(op, lowering, DType::float32);
  const GroupNormProblem& p = pending.outline;
  const View summaries =
      emit.allocate(DType::float32, {p.images, GroupNorm::parts(p), 2, p.channels});
  const View factors = emit.allocate(DType::float32, {p.images, 2, p.channels});
  const auto launch = [&](GroupNorm::Step step, const std::optional<View>& given,
                          const std::optional<View>& made) {
    emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
      return GroupNorm(pending(bind, !made), step, given ? bind.read(*given).as<float>() : nullptr,
                       made ? bind.write(*made).as<float>() : nullptr, threads);
    });
  };
  launch(GroupNorm::Step::summarise, std::nullopt, summaries);
  launch(GroupNorm::Step::merge, summaries, factors);
  launch(GroupNorm::Step::apply, factors, std::nullopt);
  return pending.result;
}

View lower_normalize_gradient(const ops::NormalizeGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const ops::PendingNormalizeGradient pending(op, lowering, DType::float32);
  emit.launch([pending, threads = emit.target().compute_units](Binder& bind) {
    return NormalizeGradient(pending(bind), threads);
  });
  return pending.result;
}

bool supports_rms_norm(const ops::RmsNorm& /*op*/, const Fit& fit) {
  return ops::computes_in_float(fit.dtype) && ops::computes_in_float(fit.operands[0].dtype);
}

View lower_rms_norm(const ops::RmsNorm& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const auto pending = ops::PendingRmsNorm::of(op, lowering, DType::float32);
  emit.launch([pending, threads = emit.target().compute_units](Binder& bind) {
    return RmsNorm(pending(bind), threads);
  });
  return pending.result;
}

[[maybe_unused]] const bool has_normalizing =
    add_lowering(kernels, lower_rms_norm, supports_rms_norm) &&
    add_lowering(kernels, lower_group_norm) &&
    add_lowering(kernels, lower_standardize, supports_normalizing<ops::Standardize>) &&
    add_lowering(kernels, lower_normalize, supports_normalizing<ops::Normalize>) &&
    add_lowering(kernels, lower_normalize_gradient, supports_normalizing<ops::NormalizeGradient>);

}  // namespace
}  // namespace syclone::cpu
