// Shrink. Its function body rounds the attributes to the input's type, and negates unsigned ones.
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Value define_shrink(const Call& call) {
  const Value x = is_float(call[0].dtype()) ? widen(call[0]) : cast(call[0], DType::float64);
  const float bound = call.get("lambd", 0.5F);
  const float bias = call.get("bias", 0.0F);
  return cast(
      select(less(x, like(x, -bound)), x + bias, keep_if(less(like(x, bound), x), x - bias)),
      call[0].dtype());
}

[[maybe_unused]] const bool has_shrink_operators =
    ir::register_operators({{"Shrink", define_shrink}});

}  // namespace
}  // namespace syclone::ops
