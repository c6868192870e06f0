#include "ops/ml/pairs.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {

constinit decltype(tuned_distances) tuned_distances;

namespace {

/// Its second operand has a point in each column.
struct SquaredDistances final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    const ir::Type& y = operands[1];
    require(x.dtype == y.dtype && !differ(x.shape[1], y.shape[0]), "cannot compare points of ",
            x.shape[1], " ", x.dtype, " with points of ", y.shape[0], " ", y.dtype);
    return {x.dtype, {x.shape[0], y.shape[1]}};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value gaps = unsqueeze(result.input(0), {2}) - result.input(1);
    return sum(gaps * gaps, {1});
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType dtype = lowering.type().dtype;
    const PendingDistances pending{dense_input(lowering, 0, dtype), dense_input(lowering, 1, dtype),
                                   emit.allocate(dtype, lowering.shape())};
    if (!tuned_distances(emit.target(), emit, pending)) {
      visit_wide(dtype, [&]<class T>(T) {
        emit.launch(
            [=](Binder& bind) {
              return portable::Distances<T>{
                  pending.bound<T>(bind), Divisor(pending.y.shape()[1]),
                  static_cast<std::uint32_t>(pending.result.layout.size())};
            },
            pending.work());
      });
    }
    return make_dense(emit, pending.result, lowering.storage());
  }
};

struct CouplePairs final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::float32, {operands[0].shape[0], operands[0].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View wins = dense_input(lowering, 0, DType::float32);
    const View chances = emit.allocate(DType::float32, lowering.shape());
    emit.launch([=, slopes = emit.allocate(DType::float32, chances.shape())](Binder& bind) {
      return portable::CouplePairs{bind.read(wins).as<float>(), bind.write(chances).as<float>(),
                                   bind.write(slopes).as<float>(), to_int32(wins.shape()[1]),
                                   static_cast<std::uint32_t>(wins.shape()[0])};
    });
    return make_dense(emit, chances, lowering.storage());
  }
};

}  // namespace

Value squared_distances(Value x, Value y) {
  require(x.rank() == 2 && y.rank() == 2 && is_float(x.dtype()),
          "expected two matrices of floats, but got ", x.dtype(), x.shape(), " and ", y.shape());
  return cast(ir::make<SquaredDistances>({widen(x), swap_last(widen(y))}), x.dtype());
}

Value couple_pairs(Value wins) { return ir::make<CouplePairs>({wins}); }

}  // namespace syclone::ops
