// Products with a pattern whose indices are operands, so that one graph serves every pattern and the
// host never sees them. They trust the indices, and so no file may name them.
#include "ops/sparse/portable/resident.hpp"

#include "ir/registry.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/sparse/sparse.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {
namespace {

/// Operands: sorted numbers, and a tensor with a row for each of the result's.
struct CountUpTo final : ir::Op {
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::shape;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int32, {operands[1].shape[0]}};
  }

  View lower(Lowering& lowering) const override {
    const View sorted = dense_input(lowering, 0, DType::int32);
    View result = lowering.emitter().allocate(DType::int32, lowering.shape());
    lowering.emitter().launch([=](Binder& bind) {
      return portable::CountUpTo{bind.read(sorted).as<std::int32_t>(), to_int32(sorted.layout.size()),
                                 bind.write(result).as<std::int32_t>(), static_cast<std::uint32_t>(result.layout.size())};
    });
    return result;
  }
};

/// Operands: the offsets, the indices, the values, and the dense matrix.
struct ResidentProduct final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[3].dtype, {operands[0].shape[0] - 1, operands[3].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View offsets = dense_input(lowering, 0, DType::int32);
    const View indices = dense_input(lowering, 1, DType::int32);
    const View values = dense_input(lowering, 2, type);
    const View x = dense_input(lowering, 3, type);
    View result = emit.allocate(type, lowering.shape());
    SparseMultiplier(emit, offsets, indices, type, x.shape()[1]).launch(emit, values, x, result);
    return result;
  }
};

/// Operands: the entries' rows and columns, and a dense matrix for each of the two.
struct ResidentSample final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[2].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    const View rows = dense_input(lowering, 0, DType::int32);
    const View columns = dense_input(lowering, 1, DType::int32);
    const View u = dense_input(lowering, 2, lowering.type().dtype);
    const View v = dense_input(lowering, 3, lowering.type().dtype);
    return launch_sample(lowering.emitter(), rows, columns, u, v);
  }
};

template <class Op>
Value define_resident(const Call& call) {
  return ir::make<Op>(call.inputs);
}

[[maybe_unused]] const bool has_resident_operators = ir::register_operators({
    {"syclone.UncheckedCountUpTo", define_resident<CountUpTo>},
    {"syclone.UncheckedProduct", define_resident<ResidentProduct>},
    {"syclone.UncheckedSample", define_resident<ResidentSample>},
});

}  // namespace
}  // namespace syclone::ops
