// CausalConvWithState. Its function body takes neither an empty input nor an open count of
// channels.
#include "ops/build.hpp"
#include "ops/elementwise/expect.hpp"

namespace syclone::ops {
namespace {

std::vector<Value> define_causal_conv(const Call& call) {
  const Value x = input_of_rank(call, 0, 3);
  const Value weights = input_of_rank(call, 1, 3);
  const Value history = extent(weights, 2) - 1;
  const Value padded =
      call[3] ? join({expect(input_of_rank(call, 3, 3), equal(extent(call[3], 2), history),
                             "past_state must be one shorter than the kernel"),
                      x},
                     2)
              : pad_axis(x, 2, history, 0);
  // A window must fit even where there is no input.
  const Value length = extent(x, 2);
  const Value spare = maximum(1 - length, like(length, 0));
  Value y = invoke("Conv",
                   {spare.scalar() == 0 ? padded : pad_axis(padded, 2, 0, spare), weights, call[2]},
                   {{"group", weights.shape()[0].value()}});
  if (choice(call, "activation", {"none", "silu", "swish"}) != "none")
    y = cast(widen(y) * apply(Fn::sigmoid, {widen(y)}), y.dtype());
  return {narrow(y, 2, 0, length), narrow(padded, 2, length, length + history)};
}

[[maybe_unused]] const bool has_causal_conv_operators =
    ir::register_operators({{"CausalConvWithState", define_causal_conv}});

}  // namespace
}  // namespace syclone::ops
