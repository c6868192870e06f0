#include "ops/elementwise/retype.hpp"

#include "device/lowering.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {

View Retype::lower(Lowering& lowering) const { return lowering.input(0); }

Values Retype::gradients(const Pullback& p) const { return {cast(p.seed(), p.operand(0).dtype())}; }

Value Retype::decompose(Value result) const { return cast(result.input(0), dtype); }

Value retype(Value x, DType dtype) {
  const bool applies = (x.dtype() == DType::float32 && is_half(dtype)) ||
                       (is_half(x.dtype()) && dtype == DType::float32);
  return applies ? ir::make<Retype>({x}, dtype) : cast(x, dtype);
}

}  // namespace syclone::ops
