// A whole operator in one file, for operator_test.cpp.
#include "ops/build.hpp"
#include "ops/composite.hpp"

namespace syclone::ops {
namespace {

ir::Type infer_cube(const Composite& /*op*/, const ir::Operands& operands) {
  return {operands[0].dtype, operands[0].shape};
}

Value expand_cube(const Composite& /*op*/, std::span<const Value> operands) {
  return operands[0] * operands[0] * operands[0];
}

constexpr Composite::Rule cube{"Cube", infer_cube, expand_cube};

Value define_cube(const Call& call) { return ir::make<Composite>({call[0]}, cube); }

[[maybe_unused]] const bool has_cube =
    ir::register_operators({{"com.microsoft.Cube", define_cube, MaxInputs{1}}});

}  // namespace
}  // namespace syclone::ops
