// The standard's loss operators. Their function bodies sum in the model's own type, which float16
// overflows.
#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"

namespace syclone::ops {
namespace {

/// `log_probabilities` are [sample, class, ...], and the call's other inputs labels and weights.
Value negative_log_likelihood(const Call& call, Value log_probabilities) {
  const std::string reduction = choice(call, "reduction", {"mean", "sum", "none"});
  Value labels = cast(input_of_rank(call, 1, log_probabilities.rank() - 1), DType::int64);
  for (std::int64_t axis = 0; axis < labels.rank(); ++axis) {
    labels = expect(
        labels, equal(extent(labels, axis), extent(log_probabilities, axis == 0 ? 0 : axis + 1)),
        "the target must be shaped as the input without its classes");
  }
  Value counts;
  if (call.has("ignore_index")) {
    const Value ignored = as_scalar(call.graph.integers({call.integer("ignore_index", 0)}));
    counts = apply(Fn::not_equal, {labels, ignored});
    labels = keep_if(counts, labels);
  }
  const auto counted = [&](Value x) { return counts ? keep_if(counts, x) : x; };
  const Value picked = invoke("GatherElements", {log_probabilities, unsqueeze(labels, {1})},
                              {{"axis", std::int64_t{1}}});
  const Value unweighted = -widen(squeeze(picked, {1}));
  const Value weights = call[2] ? gather(widen(input_of_rank(call, 2, 1)), labels, 0)
                                : expand(like(unweighted, 1), shape_of(labels));
  Value loss = counted(call[2] ? unweighted * weights : unweighted);
  if (reduction != "none") loss = sum(flatten(loss), {0});
  if (reduction == "mean") loss = loss / sum(flatten(counted(weights)), {0});
  return cast(loss, call[0].dtype());
}

std::vector<Value> define_softmax_cross_entropy(const Call& call) {
  const Value logarithms = invoke("LogSoftmax", {widen(call[0])}, {{"axis", std::int64_t{1}}});
  return {negative_log_likelihood(call, logarithms), cast(logarithms, call[0].dtype())};
}

[[maybe_unused]] const bool has_losses_operators = ir::register_operators({
    {"NegativeLogLikelihoodLoss",
     [](const Call& call) { return negative_log_likelihood(call, call[0]); }},
    {"SoftmaxCrossEntropyLoss", define_softmax_cross_entropy},
});

}  // namespace
}  // namespace syclone::ops
