// T5's bias of attention scores, by the distance from a query to a key.
#include <cmath>

#include "ops/build.hpp"

namespace syclone::ops {
namespace {

/// For each distance up to `farthest`. Near ones have a bucket each, and the rest share theirs on a
/// logarithmic scale.
Shape buckets_by_distance(std::int64_t buckets, std::int64_t farthest) {
  constexpr std::int64_t max_farthest = 1 << 20;
  const std::int64_t near = buckets / 2;
  require(0 < near && near < farthest && farthest <= max_farthest, "max_distance is ", farthest,
          ", which does not fit ", buckets, " buckets");
  const auto level = [&](std::int64_t distance) {
    return std::log(static_cast<double>(distance) / static_cast<double>(near));
  };
  Shape table = all_axes(farthest + 1);
  for (std::int64_t& bucket : std::span(table).subspan(near)) {
    constexpr double rounding = 1e-9;  // A distance at a border belongs to the later bucket.
    const double steps = level(bucket) / level(farthest) * static_cast<double>(buckets - near);
    bucket = std::min(near + static_cast<std::int64_t>(steps + rounding), buckets - 1);
  }
  return table;
}

Value define_relative_position_bias(const Call& call) {
  const Value given = input_of_rank(call, 0, 2);
  const Value table = reshape_to(given, {extent(given, 1), extent(given, 0)});  // By columns.
  const bool looks_ahead = call.flag("is_bidirectional");
  const std::int64_t buckets = given.shape()[0].value() / (looks_ahead ? 2 : 1);
  const auto farthest = call.get<std::int64_t>("max_distance");
  const Value back = unsqueeze(iota(flatten(call[1])), {1}) - iota(flatten(call[2]));
  const Value distance = maximum(back, looks_ahead ? -back : like(back, 0));
  Value bucket = gather(call.graph.integers(buckets_by_distance(buckets, farthest)),
                        minimum(distance, like(back, static_cast<double>(farthest))), 0);
  if (looks_ahead)
    bucket = select(less(back, like(back, 0)), bucket + static_cast<double>(buckets), bucket);
  return unsqueeze(gather(table, bucket, 1), {0});
}

[[maybe_unused]] const bool has_position_bias = ir::register_operators(
    {{"com.microsoft.RelativePositionBias", define_relative_position_bias, MaxInputs{3}}});

}  // namespace
}  // namespace syclone::ops
