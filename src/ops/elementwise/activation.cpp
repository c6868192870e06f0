#include "ops/elementwise/activation.hpp"

#include "ops/build.hpp"

namespace syclone::ops {

Value activate(Value x, const Activation& activation) {
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::clamp: return clamp(x, like(x, activation.lowest), like(x, activation.highest));
    case Kind::leaky_relu: return select(less(like(x, 0), x), x, x * activation.slope);
    case Kind::hard_swish: return clamp(x * (1.0 / 6) + 0.5, like(x, 0), like(x, 1)) * x;
    case Kind::sigmoid: return apply(Fn::sigmoid, {x});
    case Kind::gelu: return apply(Fn::gelu, {x});
    case Kind::gelu_tanh: return apply(Fn::gelu_tanh, {x});
    case Kind::silu: return x * apply(Fn::sigmoid, {x});
    default: return x;
  }
}

}  // namespace syclone::ops
