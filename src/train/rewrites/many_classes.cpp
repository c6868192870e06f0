#include "train/rewrites/many_classes.hpp"

#include <algorithm>
#include <ranges>

#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/projection.hpp"
#include "ops/training/cross_entropy.hpp"

namespace syclone::train {
namespace {

using namespace ops;

/// The nodes from a product with a matrix up to the logits, each of which treats all rows alike.
class RowwiseHead {
 public:
  explicit RowwiseHead(Value logits) : features_(logits) {
    constexpr std::size_t max_steps = 16;
    const auto has_rows = [](Value x) { return x.rank() > 1; };
    std::vector<std::pair<Value, std::size_t>> steps;
    for (Value x = logits; steps.size() < max_steps;) {
      const Values operands = x.inputs();
      const auto* projection = x.as<Projection>();
      if ((x.as<MatMul>() != nullptr && operands[1].rank() == 2) ||
          (projection != nullptr && !projection->has_residual && !projection->has_choices)) {
        steps.emplace_back(x, 0);
        steps_ = std::move(steps);
        features_ = operands[0];
        return;
      }
      if (is_reshaping(x.node()) && has_rows(operands[0]) &&
          operands[0].shape().back() == x.shape().back()) {
        x = operands[0];
        continue;
      }
      if (x.as<Elementwise>() == nullptr || std::ranges::count_if(operands, has_rows) != 1) return;
      steps.emplace_back(x, std::ranges::find_if(operands, has_rows) - operands.begin());
      x = operands[steps.back().second];
    }
  }

  /// As [row, feature]. Without a product, they are the logits.
  [[nodiscard]] Value features() const { return merge(features_, 0, features_.rank() - 1); }
  [[nodiscard]] bool has_product() const { return !steps_.empty(); }

  [[nodiscard]] Value operator()(Value rows) const {
    for (const auto& [step, position] : steps_ | std::views::reverse) {
      Values operands = step.inputs();
      operands[position] = rows;
      rows = rows.graph().add(step.node().op, operands);
    }
    return rows;
  }

 private:
  Value features_;
  std::vector<std::pair<Value, std::size_t>> steps_;  ///< The last first, with the rows' operand.
};

}  // namespace

Measures cross_entropy_in_chunks(Value logits, Value classes, Value counts, int chunks) {
  const RowwiseHead head(logits);
  if (!head.has_product()) chunks = 1;
  const Value features = head.features();
  // Looking each class up makes one that is out of range fail the run.
  classes = as_float(gather(iota(extent(logits, -1)), classes, 0));
  const Value count = sum(as_float(counts), {0, 1});
  Values losses;
  Values hits;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const auto part = [&](Value x) {
      const auto bound = [&](int index) { return extent(features, 0) * index / chunks; };
      return chunks == 1 ? x : narrow(x, 0, bound(chunk), bound(chunk + 1));
    };
    const Value scores = head(part(features));
    const Value own = conform(part(classes), narrow(scores, 1, 0, 1));
    losses.push_back(results_of(ir::make<CrossEntropy>({scores, own}))[CrossEntropy::loss]);
    hits.push_back(equal(as_float(invoke("ArgMax", {scores}, {{"axis", std::int64_t{1}}})), own));
  }
  const auto total = [&](const Values& parts) {
    return sum(keep_if(counts, as_float(conform(join(parts, 0), counts))), {0, 1});
  };
  return {total(losses) / maximum(count, like(count, 1)), count, total(hits)};
}

}  // namespace syclone::train
