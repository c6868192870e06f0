#include "ops/expect.hpp"

#include <utility>

#include "graph/lowering.hpp"
#include "ops/elementwise.hpp"
#include "ops/view.hpp"

namespace syclone::ops {
namespace {

struct Expect final : ViewOp {
  explicit Expect(std::string message) : message(std::move(message)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    require(operands[1].integers().at(0) != 0, message, ", but has the shape ", operands[0].shape);
    return operands[0];
  }
  ir::View lower(ir::Lowering& lowering) const override { return lowering.input(0); }
  [[nodiscard]] Value spell(Value result) const override { return result.input(0); }

  std::string message;
};

}  // namespace

Value expect(Value x, Value condition, const std::string& message) {
  const Value checked = ir::make<Expect>({x, cast(condition, DType::int64)}, message);
  return condition.scalar() ? x : checked;
}

}  // namespace syclone::ops
