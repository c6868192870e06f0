// The gradients of softmax and layer norm, and the statistics of a batch.
#include "kernels/cpu/kernels.hpp"
#include "kernels/gpu/training.hpp"
#include "ops/build.hpp"
#include "ops/folding.hpp"
#include "ops/map.hpp"
#include "ops/normalize.hpp"

namespace syclone::ops {
namespace {

using ir::View;
using Kind = NormalizeProblem::Kind;

/// Operands: a softmax's result or a layer norm's operand, the seed, and a layer norm's scale.
struct NormalizeGradient final : ir::FusedOp {
  explicit NormalizeGradient(Normalize forward) : forward(std::move(forward)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    return forward.has_kernel(fit);
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value x = operands[0];
    Value g = operands[1];
    if (forward.kind == Kind::softmax) return (g - reduce(Fn::add, g * x, {-1})) * x;
    if (forward.kind == Kind::log_softmax)
      return g - apply(Fn::exp, {x}) * reduce(Fn::add, g, {-1});
    g = g * operands[2];
    const Value centred = x - mean(x, {-1});
    const Value variance = mean(centred * centred, {-1}) + forward.epsilon;
    return (g - mean(g, {-1}) - centred * (mean(g * centred, {-1}) / variance)) /
           apply(Fn::sqrt, {variance});
  }

  View lower(ir::Lowering& lowering) const override {
    ir::Emitter& emit = lowering.emitter();
    const Target target = emit.target();
    const bool on_cpu = target.kernels == KernelFamily::cpu;
    const auto wanted = on_cpu ? std::optional(DType::float32) : std::nullopt;
    const View x = dense_input(lowering, 0, wanted);
    const View seed = dense_input(lowering, 1, wanted);
    std::optional<View> scale;
    if (forward.kind == Kind::layer_norm) scale = dense_input(lowering, 2, DType::float32);
    View result = lowering.allocate_result();
    const std::int32_t columns = to_int32(x.shape().back());
    const auto problem = [=, kind = forward.kind, epsilon = forward.epsilon](ir::Binder& bind) {
      return NormalizeGradientProblem{
          {kind, bind.read(x), bind.write(result), to_int32(x.layout.size() / columns), columns,
           scale ? bind.read(*scale).as<float>() : nullptr, nullptr, epsilon},
          bind.read(seed)};
    };
    if (on_cpu) {
      emit.launch([=](ir::Binder& bind) {
        return cpu::NormalizeGradient(problem(bind), target.compute_units);
      });
    } else if (columns % gpu::quad == 0) {
      emit.launch(
          [=](ir::Binder& bind) { return gpu::NormalizeGradient<gpu::quad>{problem(bind)}; });
    } else {
      emit.launch([=](ir::Binder& bind) { return gpu::NormalizeGradient<1>{problem(bind)}; });
    }
    return result;
  }

  Normalize forward;
};

Axes leading_axes(Value x) { return all_axes(x.rank() - 1); }

struct Moments final : ir::FusedOp {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type vector{operands[0].dtype, {operands[0].shape.back()}};
    return {.dtype = vector.dtype, .items = {vector, vector}};
  }

  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    const ir::Dim& channels = fit.operands[0].shape.back();
    const bool has_quads = channels.is_constant() && channels.value() % gpu::quad == 0;
    return fit.dtype == DType::float32 && (fit.target.kernels == KernelFamily::cpu ||
                                           (fit.target.kernels == KernelFamily::gpu && has_quads));
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value x = operands[0];
    const Value average = mean(x, leading_axes(x));
    const Value centred = x - average;
    return ir::make<ir::Tuple>(
        {flatten(average), flatten(mean(centred * centred, leading_axes(x)))});
  }

  View lower(ir::Lowering& lowering) const override {
    const bool on_cpu = lowering.emitter().target().kernels == KernelFamily::cpu;
    const View x = dense_input(lowering, 0, on_cpu ? std::optional(DType::float32) : std::nullopt);
    const std::int64_t channels = x.shape().back();
    const auto found = launch_moments(
        lowering.emitter(),
        x.with({{x.layout.size() / channels, channels}, {channels, 1}, x.layout.offset}));
    lowering.give_item(0, found[0]);
    lowering.give_item(1, found[1]);
    return found[0];
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = p.operand(0);
    const Value average = results_of(p.result)[0];
    const Value count = count_along(x, leading_axes(x));
    const Value slope = or_zeros(p.seeds[1], average) * 2 / count;
    return {x * slope + (or_zeros(p.seeds[0], average) / count - slope * average)};
  }
};

}  // namespace

Values Normalize::gradients(const Pullback& p) const {
  if (kind != Kind::layer_norm) return {ir::make<NormalizeGradient>({p.result, p.seed()}, *this)};
  const Value x = p.operand(0);
  const Value scale = p.operand(1);
  const Value standard = ir::make<Normalize>({x, zeros_like(scale) + 1, zeros_like(scale)}, *this);
  return {ir::make<NormalizeGradient>({x, p.seed(), scale}, *this),
          sum_like(p.seed(), scale, standard), sum_like(p.seed(), p.operand(2))};
}

Value softmax_gradient(Value result, Value seed) {
  return ir::make<NormalizeGradient>({result, seed}, Normalize(Kind::softmax, 0));
}

Values moments(Value x) { return results_of(ir::make<Moments>({x})); }

}  // namespace syclone::ops
