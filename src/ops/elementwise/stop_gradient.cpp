// An operator that gives its input, and takes no gradient back to it.
#include "device/lowering.hpp"
#include "ir/gradient.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

struct StopGradient final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override { return operands[0]; }
  View lower(Lowering& lowering) const override { return lowering.input(0); }
  [[nodiscard]] bool only_moves() const override { return true; }
  [[nodiscard]] ir::OpPtr permuted(const Axes& /*permutation*/) const override {
    return std::make_shared<StopGradient>();
  }
  [[nodiscard]] Values gradients(const ir::Pullback& /*p*/) const override { return {}; }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  [[nodiscard]] Value decompose(Value result) const override { return result.input(0); }
};

[[maybe_unused]] const bool has_stop_gradient_operators = ir::register_operators({
    {"syclone.StopGradient", [](const Call& call) { return ir::make<StopGradient>({call[0]}); }},
});

}  // namespace
}  // namespace syclone::ops
