#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/elimination.hpp"

namespace syclone::ops {
namespace {

struct Determinant final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& shape = operands[0].shape;
    require(shape.size() >= 2 && !differ(shape.back(), shape.end()[-2]),
            "expected square matrices, but got the shape ", shape);
    return {operands[0].dtype, {shape.begin(), shape.end() - 2}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View x = lowering.input(0);
    const View scratch = emit.allocate(wide_type(lowering.type().dtype), x.shape());
    copy(emit, x, scratch);
    View result = lowering.allocate_result();
    visit_wide(scratch.dtype, [&]<class T>(T) {
      emit.launch([=](Binder& bind) {
        return portable::Determinant<T>{bind.write(scratch).as<T>(), bind.write(result),
                                        x.shape().back(),
                                        static_cast<std::uint32_t>(result.layout.size())};
      });
    });
    return result;
  }

  /// A cofactor is the determinant with one row replaced by a unit vector. Unlike an inverse, that
  /// holds for singular matrices.
  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = unsqueeze(merge(p.operand(0), 0, p.operand(0).rank() - 2), {1, 2});
    const Value places = iota(extent(x, -1));
    const auto match = [&](std::int64_t a, std::int64_t b) {
      return equal(along(places, a, x.rank()), along(places, b, x.rank()));
    };
    const Value cofactors =
        ir::make<Determinant>({select(match(1, 3), cast(match(2, 4), x.dtype()), x)});
    return {reshape_like(cofactors, p.operand(0)) * unsqueeze(p.seed(), {-2, -1})};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  [[nodiscard]] Value decompose(Value result) const override {
    return ir::standard("Det", result.inputs(), result.type());
  }
};

[[maybe_unused]] const bool has_determinant = ir::register_operators({
    {"Det", [](const Call& call) { return ir::make<Determinant>(call.inputs); }},
});

}  // namespace
}  // namespace syclone::ops
