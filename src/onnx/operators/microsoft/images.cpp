// The operators of the com.microsoft domain on images, most of which have their channels last.
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Value channels_first(Value x) { return move_axis(x, -1, 1); }
Value channels_last(Value x) { return move_axis(x, 1, -1); }

Value define_nhwc_conv(const Call& call) {
  return channels_last(
      delegate(call, "Conv", {channels_first(call[0]), channels_first(call[1]), call[2]}).front());
}

Value define_nhwc_max_pool(const Call& call) {
  return channels_last(delegate(call, "MaxPool", {channels_first(call[0])}).front());
}

Value define_qlinear_conv(const Call& call) {
  if (!call.flag("channels_last")) return delegate(call, "QLinearConv", call.inputs).front();
  Values inputs = call.inputs;
  const Value image = channels_first(call[0]);
  inputs.front() = image;
  return channels_last(delegate(call, "QLinearConv", inputs).front());
}

Value normalize_groups(const Call& call, Value x) {
  const bool is_last = call.flag("channels_last", true);
  Value y = invoke(
      "GroupNormalization",
      {is_last ? channels_first(x) : x, cast(call[1], x.dtype()), cast(call[2], x.dtype())},
      {{"num_groups", call.get<std::int64_t>("groups")}, {"epsilon", call.get("epsilon", 1e-5F)}});
  const auto activation = call.get<std::int64_t>("activation");
  require(activation == 0 || activation == 1, "activation is ", activation, ": expected 0 or 1");
  if (activation == 1) y = y * apply(Fn::sigmoid, {y});
  return is_last ? channels_last(y) : y;
}

Values define_skip_group_norm(const Call& call) {
  require(call.flag("channels_last", true), "only channels_last is supported");
  Value total =
      input_of_rank(call, 0, 4) + (call[3].rank() == 2 ? unsqueeze(call[3], {1, 2}) : call[3]);
  if (call[4]) total = total + call[4];
  return {normalize_groups(call, total), total};
}

Value define_conv_transpose_with_dynamic_pads(const Call& call) {
  Value y = delegate(call, "ConvTranspose", {call[0], call[1], call[3]}).front();
  if (!call[2]) return y;
  const std::int64_t spatial = y.rank() - 2;
  const Value pads = reshape_to(call[2], {2 * spatial});
  const auto pad = [&](std::int64_t index) { return narrow(pads, 0, index, index + 1); };
  for (std::int64_t index = 0; index < spatial; ++index)
    y = narrow(y, index + 2, pad(index), extent(y, index + 2) - pad(spatial + index));
  return y;
}

[[maybe_unused]] const bool has_image_operators = ir::register_operators({
    {"com.microsoft.ConvTransposeWithDynamicPads", define_conv_transpose_with_dynamic_pads,
     MaxInputs{4}},
    {"com.microsoft.GroupNorm", [](const Call& call) { return normalize_groups(call, call[0]); },
     MaxInputs{3}},
    {"com.microsoft.NhwcConv", define_nhwc_conv, MaxInputs{3}},
    {"com.microsoft.NhwcMaxPool", define_nhwc_max_pool, MaxInputs{1}},
    {"com.microsoft.QLinearConv", define_qlinear_conv, MaxInputs{9}},
    {"com.microsoft.SkipGroupNorm", define_skip_group_norm, MaxInputs{5}},
});

}  // namespace
}  // namespace syclone::ops
