#include "ops/linalg/inverse.hpp"

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/elimination.hpp"

namespace syclone::ops {
namespace {

struct Inverse final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims& shape = operands[0].shape;
    require(
        is_float(operands[0].dtype) && shape.size() >= 2 && !differ(shape.back(), shape.end()[-2]),
        "expected square matrices of floats, but got ", operands[0].dtype, shape);
    return {operands[0].dtype, shape};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View x = lowering.input(0);
    const View scratch = emit.allocate(wide_type(lowering.type().dtype), x.shape());
    const View inverse = emit.allocate(scratch.dtype, x.shape());
    copy(emit, x, scratch);
    visit_wide(scratch.dtype, [&]<class T>(T) {
      emit.launch([=, size = x.shape().back()](Binder& bind) {
        return portable::Inverse<T>{bind.write(scratch).as<T>(), bind.write(inverse).as<T>(), size,
                                    static_cast<std::uint32_t>(x.layout.size() / size / size)};
      });
    });
    return make_dense(emit, inverse, lowering.storage());
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value turned = swap_last(p.result);
    return {-matmul(matmul(turned, p.seed()), turned)};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }
};

}  // namespace

Value invert(Value matrices) { return ir::make<Inverse>({matrices}); }

}  // namespace syclone::ops
