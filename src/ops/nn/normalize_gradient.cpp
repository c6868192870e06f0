// The gradients of softmax and layer norm.
#include "backends/cpu/kernels.hpp"
#include "backends/gpu/training.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/normalize.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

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
    return cast(compose(operands), operands[0].dtype());
  }

  /// In float32 or wider.
  [[nodiscard]] Value compose(std::span<const Value> operands) const {
    const Value x = widen(operands[0]);
    Value g = widen(operands[1]);
    if (forward.kind == Kind::softmax) return (g - reduce(Fn::add, g * x, {-1})) * x;
    if (forward.kind == Kind::log_softmax)
      return g - apply(Fn::exp, {x}) * reduce(Fn::add, g, {-1});
    g = g * widen(operands[2]);
    const Value centred = centre(x, {-1});
    const Value variance = mean(centred * centred, {-1}) + forward.epsilon;
    return (g - mean(g, {-1}) - centred * (mean(g * centred, {-1}) / variance)) /
           apply(Fn::sqrt, {variance});
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const Target target = emit.target();
    const bool on_cpu = target.kernels == KernelFamily::cpu;
    const auto wanted = on_cpu ? std::optional(DType::float32) : std::nullopt;
    const View x = dense_input(lowering, 0, wanted);
    const View seed = dense_input(lowering, 1, wanted);
    std::optional<View> scale;
    if (forward.kind == Kind::layer_norm) scale = dense_input(lowering, 2, DType::float32);
    View result = lowering.allocate_result();
    const std::int32_t columns = to_int32(x.shape().back());
    const auto problem = [=, kind = forward.kind, epsilon = forward.epsilon](Binder& bind) {
      return NormalizeGradientProblem{
          {kind, bind.read(x), bind.write(result), to_int32(x.layout.size() / columns), columns,
           scale ? bind.read(*scale).as<float>() : nullptr, nullptr, epsilon},
          bind.read(seed)};
    };
    if (on_cpu) {
      emit.launch([=](Binder& bind) {
        return cpu::NormalizeGradient(problem(bind), target.compute_units);
      });
    } else if (columns % gpu::quad == 0) {
      emit.launch(
          [=](Binder& bind) { return gpu::NormalizeGradient<gpu::quad>{problem(bind)}; });
    } else {
      emit.launch([=](Binder& bind) { return gpu::NormalizeGradient<1>{problem(bind)}; });
    }
    return result;
  }

  Normalize forward;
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

}  // namespace syclone::ops
