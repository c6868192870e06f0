#include "ir/op.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "ir/graph.hpp"

namespace syclone::ir {

bool is_trackable(const Type& type) {
  const bool integral =
      type.dtype == DType::int64 || type.dtype == DType::int32 || type.dtype == DType::boolean;
  return integral && all_constant(type.shape) && type.rank() <= max_rank &&
         element_count(to_extents(type.shape)) <= max_tracked_elements;
}

Dims Type::integers() const {
  if (!all_constant(shape)) throw Undecided(concat("a list of integers has the shape ", shape));
  require(is_trackable(*this) && dtype != DType::boolean && rank() <= 1,
          "expected a short list of integers of a fixed length, but got ", dtype, " of shape ",
          shape);
  if (elements) return *elements;
  Dims unknowns(product(shape).value());
  std::ranges::generate(unknowns, Dim::unknown);
  return unknowns;
}

View Op::lower(Lowering& /*lowering*/) const { fail("internal error: this op has no kernel"); }

Value Op::batched(const Batching& /*batch*/) const { return {}; }

Value Op::simplified(const Values& /*operands*/) const { return {}; }

Value Op::padded(Padding& /*padding*/) const { return {}; }

Value Op::decompose(Value /*result*/) const {
  fail("Syclone can neither differentiate it nor write it in ONNX's standard operators");
}

Value FusedOp::decompose(Value result) const { return expand(result.inputs()); }

}  // namespace syclone::ir
