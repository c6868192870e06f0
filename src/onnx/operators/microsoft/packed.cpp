// Batches of sequences without their padding. Attention puts it back for its own time.
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Values define_remove_padding(const Call& call) {
  const Value x = input_of_rank(call, 0, 3);
  const Value counts = cast(reshape_to(call[1], {extent(x, 0)}), DType::int64);
  const Value positions = iota(extent(x, 1));
  const Value tokens = compact(flatten(less(positions, along(counts, 0, 2))));
  const Value padding = compact(flatten(less_equal(along(counts, 0, 2), positions)));
  const auto narrowed = [](Value list) { return cast(list, DType::int32); };
  return {gather(merge(x, 0, 2), tokens, 0),
          narrowed(reshape_to(join({tokens, padding}, 0), {shape_of(x, 0, 2)})),
          narrowed(pad_axis(cumulate(Fn::add, counts, 0), 0, 1, 0)),
          narrowed(reduce(Fn::maximum, counts, {0}))};
}

/// Where the rows of `packed` lie among those of the padded batch.
Value token_places(Value packed, Value offsets) {
  require(offsets.rank() == 2, "token_offset has the shape ", offsets.shape(),
          ": expected a matrix");
  const Value places = narrow(flatten(cast(offsets, DType::int64)), 0, 0, extent(packed, 0));
  return reshape_to(places, {extent(packed, 0)});
}

Value restore_padding(Value packed, Value offsets) {
  if (!packed) return {};
  const Value zeros = filled(packed.graph(), 0, packed.dtype(),
                             {extent(flatten(offsets), 0), shape_of(packed, 1, packed.rank())});
  return split_axis(add_slices(zeros, token_places(packed, offsets), packed, 0), 0,
                    {shape_of(offsets)});
}

Value lengths_from(Value totals) {
  const Value batch = extent(totals, 0) - 1;
  return narrow(totals, 0, 1, batch + 1) - narrow(totals, 0, 0, batch);
}

Value define_packed_attention(const Call& call) {
  const Values inputs{
      restore_padding(call[0], call[3]), call[1], call[2], lengths_from(call[4]), {}, call[5]};
  const Value y = delegate(call, "com.microsoft.Attention", inputs).front();
  return gather(merge(y, 0, 2), token_places(call[0], call[3]), 0);
}

Value define_packed_multi_head_attention(const Call& call) {
  const auto padded = [&](std::size_t index) { return restore_padding(call[index], call[4]); };
  const Values inputs{padded(0), padded(1), padded(2), call[3], lengths_from(call[5]), call[6]};
  const Value y = delegate(call, "com.microsoft.MultiHeadAttention", inputs).front();
  return gather(merge(y, 0, 2), token_places(call[0], call[4]), 0);
}

[[maybe_unused]] const bool has_packed_operators = ir::register_operators({
    {"com.microsoft.PackedAttention", define_packed_attention, MaxInputs{6}},
    {"com.microsoft.PackedMultiHeadAttention", define_packed_multi_head_attention, MaxInputs{7}},
    {"com.microsoft.RemovePadding", define_remove_padding, MaxInputs{2}},
    {"com.microsoft.RestorePadding",
     [](const Call& call) { return restore_padding(input_of_rank(call, 0, 2), call[1]); },
     MaxInputs{2}},
});

}  // namespace
}  // namespace syclone::ops
