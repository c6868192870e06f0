#include "ops/nn/sampling.hpp"

#include "device/lowering.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/portable/sampling.hpp"

namespace syclone::ops {
namespace {

struct ChooseTokens final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int64, {SamplingProblem::ring, operands[0].shape[0]}};
  }

  View lower(Lowering& lowering) const override {
    using Summary = SamplingProblem::Summary;
    Emitter& emit = lowering.emitter();
    const View logits = dense_input(lowering, 0);
    View history = lowering.allocate_result();
    const std::int32_t rows = to_int32(logits.shape()[0]);
    const std::int32_t words = to_int32(logits.shape()[1]);
    const std::int32_t chunks = ceil_div(words, SamplingProblem::chunk);
    const auto bound =
        [=, settings = lowering.input(1), length = lowering.input(2), marks = lowering.input(3),
         next = lowering.input(4),
         summaries = emit.allocate(DType::uint8, {rows, chunks, sizeof(Summary)}),
         fault =
             emit.fault("the logits are not finite, or all words are suppressed")](Binder& bind) {
          return SamplingProblem{bind.read(logits),
                                 bind.write(marks).as<std::uint8_t>(),
                                 bind.read(settings).as<SamplingSettings>(),
                                 bind.read(length).as<std::int64_t>(),
                                 bind.write(summaries).as<Summary>(),
                                 bind.write(next).as<std::int64_t>(),
                                 bind.write(history).as<std::int64_t>(),
                                 rows,
                                 words,
                                 chunks,
                                 bind.fault_flag(),
                                 fault};
        };
    emit.launch([=](Binder& bind) { return portable::SummarizeLogits{bound(bind)}; });
    emit.launch([=, target = emit.target()](Binder& bind) {
      const SamplingProblem problem = bound(bind);
      return tuned_token_choice(target, problem).value_or(Launch(portable::ChooseToken{problem}));
    });
    return history;
  }
};

}  // namespace

constinit decltype(tuned_token_choice) tuned_token_choice;

ir::Value choose_tokens(const SamplingOperands& operands) {
  const auto& [logits, settings, length, marks, next] = operands;
  return ir::make<ChooseTokens>({logits, settings, length, marks, next});
}

}  // namespace syclone::ops
