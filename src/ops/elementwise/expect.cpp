#include "ops/elementwise/expect.hpp"

#include <utility>

#include "device/lowering.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/movement/view.hpp"

namespace syclone::ops {
namespace {

struct Expect final : ViewOp {
  explicit Expect(std::string message) : message(std::move(message)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    require(operands[1].integers().at(0) != 0, message, ", but has the shape ", operands[0].shape);
    return operands[0];
  }
  View lower(Lowering& lowering) const override { return lowering.input(0); }
  [[nodiscard]] Value decompose(Value result) const override { return result.input(0); }

  std::string message;
};

}  // namespace

Value expect(Value x, Value condition, const std::string& message) {
  const Value checked = ir::make<Expect>({x, cast(condition, DType::int64)}, message);
  return condition.scalar() ? x : checked;
}

}  // namespace syclone::ops
