#include "ops/ml/forest.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {

constinit decltype(tuned_forest) tuned_forest;

namespace {

/// Its operand has just the features that the forest numbers.
struct WalkForest final : ir::Op {
  explicit WalkForest(Forest forest) : forest(std::move(forest)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {forest.dtype, {operands[0].shape[0], forest.targets}};
  }

  [[nodiscard]] bool only_chooses() const override { return true; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const PendingForest pending{dense_input(lowering, 0, forest.dtype),
                                emit.allocate(forest.dtype, lowering.shape()),
                                emit.shared_constant(forest.nodes),
                                emit.shared_constant(forest.votes),
                                emit.shared_constant(forest.roots),
                                forest.column_bits,
                                forest.aggregate};
    if (forest.aggregate != Aggregate::sum || !tuned_forest(emit.target(), emit, pending)) {
      const View totals = emit.allocate(forest.dtype, {pending.rows(), pending.targets(), 2});
      visit_wide(forest.dtype, [&]<class T>(T) {
        emit.launch([=](Binder& bind) {
          return portable::WalkForest<T>{pending.bound<T>(bind),
                                         bind.write(totals).as<CompensatedSum<T>>(),
                                         static_cast<std::uint32_t>(pending.rows())};
        });
      });
    }
    return make_dense(emit, pending.scores, lowering.storage());
  }

  Forest forest;
};

}  // namespace

Value walk_forest(Value x, const Trees& trees) {
  Forest forest(trees, x.dtype());
  const std::int64_t needed = forest.features.empty() ? 0 : forest.features.back() + 1;
  x = expect(x, less_equal(x.graph().integers({needed}), extent(x, 1)),
             concat("its input needs ", needed, " features"));
  if (std::ssize(forest.features) != needed) {
    x = gather(x, x.graph().integers(forest.features), 1);
  } else if (x.shape()[1] != needed) {
    x = narrow(x, 1, 0, needed);
  }
  const Value features = cast(x, forest.dtype);
  return cast(ir::make<WalkForest>({features}, std::move(forest)), x.dtype());
}

}  // namespace syclone::ops
