// What all lowerings of `CachedAttention` share.
#pragma once

#include <functional>

#include "ops/attention/cached.hpp"
#include "ops/attention/lowering.hpp"
#include "ops/attention/portable/heads.hpp"

namespace syclone::ops {

/// The new queries, keys and values on their way into attention, ready to be bound.
struct PendingHeads {
  /// Without `writes_queries`, the caller's kernel keeps those to itself.
  HeadsProblem operator()(Binder& bind, bool writes_queries = true) const;

  /// Does it in a launch of its own.
  void launch(Emitter& emit) const;
  /// Whether `HeadsProblem::compute` can take runs of eight.
  [[nodiscard]] bool has_wide_runs() const {
    return outline.depth % 8 == 0 && outline.pairs % 8 == 0;
  }

  HeadsProblem outline;
  std::array<View, 3> from;
  std::array<View, 3> to;
  PendingPerSequence ends;
  std::optional<View> positions;
  std::array<std::optional<View>, 2> tables;
  std::array<std::optional<View>, 2> scales;
};

/// Whether `heads_fit`, and the op is one that has kernels.
bool cached_heads_fit(const CachedAttention& op, const Fit& fit, std::int64_t max_depth,
                      std::int64_t unit = 1);

/// Prepares the caches, in `type` unless they are in place. `launch` must place the heads, and then
/// attend.
View lower_cached_attention(
    const CachedAttention& op, Lowering& lowering, DType type,
    const std::function<void(const PendingHeads&, const PendingAttention&)>& launch);

}  // namespace syclone::ops
