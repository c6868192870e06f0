// What all lowerings of attention and of its gradient share: operands, results and empty cases.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "device/lowering.hpp"
#include "device/lowerings.hpp"
#include "ops/attention/attention.hpp"

namespace syclone::ops {

/// Whether attention or its gradient can compute in float, and the heads of q and of v have known
/// sizes: multiples of `unit`, up to `max_depth`.
bool heads_fit(const Fit& fit, std::int64_t max_depth, std::int64_t unit = 1);

/// The form in which a kernel reads matrices.
struct RowFormat {
  std::string_view name;  ///< Identifies `convert`.
  View (*convert)(Emitter&, const View&, DType);
  std::optional<DType> type{};  ///< Empty keeps the type that an operand is stored in.
  std::int32_t unit = 1;        ///< `convert` pads rows with zeros to a multiple of it.
};

/// Contiguous rows of float32. A bias and a mask are always read so.
extern const RowFormat float_rows;

/// Brings an operand into `format`, broadcast to rows of `columns` elements. Other axes along which
/// it only repeats get an extent of one.
View read_rows(Emitter& emit, View view, const RowFormat& format, std::int64_t columns);

/// Integers for each sequence, ready to be bound.
struct PendingPerSequence {
  AttentionProblem::PerSequence operator()(Binder& bind) const;

  std::optional<View> data{};
  std::int32_t offset = 0;
};

/// Describes the matrices in the last two axes.
AttentionProblem::Matrices describe_matrices(const Layout& layout, const void* data = nullptr);

/// Stores a result as [batch, query, head, depth], which the next op of a transformer wants, and
/// views it in `shape`. Grouped heads have two axes.
View allocate_by_query(Emitter& emit, DType dtype, const Extents& shape, bool is_grouped = false);

/// The operands of a node that begins with attention's, ready to be bound.
struct PendingAttention {
  PendingAttention() = default;
  /// `result` is the shape of attention's, and `format` that of q, k and v.
  PendingAttention(Lowering& lowering, const Attention& op, const Extents& result,
                   const RowFormat& format);
  AttentionProblem operator()(Binder& bind) const;

  /// Of so many products over the depth of q, and over that of v.
  [[nodiscard]] Work work(int with_keys = 1, int with_values = 1) const;

  /// Has it write to `result`.
  void write_to(const View& result);

  AttentionProblem outline;
  PendingPerSequence ends;
  PendingPerSequence starts;
  std::optional<View> sinks;
  std::vector<std::pair<AttentionProblem::Matrices AttentionProblem::*, View>> inputs;
  std::optional<View> output;  ///< A gradient has none.
};

/// `AttentionSplits`, ready to be bound.
struct PendingSplits {
  /// One split needs no memory, and is not joined.
  PendingSplits(Emitter& emit, const AttentionProblem& p, std::int64_t count);

  AttentionSplits operator()(Binder& bind) const;
  void join(Emitter& emit, const PendingAttention& attention) const;

  std::optional<View> parts;
};

/// Prepares the operands and the result, and calls `launch` unless there are no keys.
View lower_attention(const Attention& op, Lowering& lowering, const RowFormat& format,
                     const std::function<void(const PendingAttention&)>& launch);

struct PendingAttentionGradient {
  /// Binds the results from `first` up to but not including `end`.
  AttentionGradientProblem operator()(Binder& bind, std::size_t first, std::size_t end) const;

  PendingAttention forward;
  View seed;
  std::array<View, 3> results;
};

/// The same for the gradient. `format` must have a type, which the seed and the results get too.
/// Unless the kernel `can_sum_heads`, it gives each head its own gradients of k and v.
View lower_attention_gradient(const AttentionGradient& op, Lowering& lowering,
                              const RowFormat& format, bool can_sum_heads,
                              const std::function<void(const PendingAttentionGradient&)>& launch);

}  // namespace syclone::ops
