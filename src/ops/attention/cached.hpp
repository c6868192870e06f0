// A decoder's whole attention as one op: it normalises and rotates the new queries and keys, adds
// the keys and values to a cache, and attends to that.
#pragma once

#include <array>
#include <bit>

#include "ir/graph.hpp"
#include "ops/kernels/attention.hpp"

namespace syclone::ops {

/// Gives the result, and the caches of keys and values. Tensors are [batch, head, token, size].
/// Each sequence's new tokens are its last, unless there are more of those than it is long.
struct CachedAttention final : ir::FusedOp {
  /// In their order. Those from `past_key` on may be left out.
  enum Operand : std::uint8_t {
    query,
    key,  ///< It has as many tokens as the query, or none in a layer that shares another's cache.
    value,
    last,   ///< The position of each sequence's last token.
    total,  ///< One integer: the least capacity of the caches that it gives.
    past_key,
    past_value,
    cosines,  ///< [position, pair]
    sines,
    positions,  ///< [batch or 1, token], for rotating. By default they are those in the cache.
    bias,
    sinks,
    query_scale,  ///< With these two, heads are RMS-normalised before they are rotated.
    key_scale,
  };
  using Given = std::array<ir::Value, key_scale + 1>;

  enum class Cache : std::uint8_t {
    copied,    ///< The caches that it gives are new, with zeros behind each sequence.
    sliding,   ///< The same, but once they are a window long, they hold the latest positions alone.
    in_place,  ///< They are its operands, which are inputs of the graph and may be of another type.
  };

  /// A node of this op, for operands that are null where they are left out.
  [[nodiscard]] ir::Value of(const Given& given) const;
  [[nodiscard]] Given operands_in(std::span<const ir::Value> operands) const;
  [[nodiscard]] bool has(Operand operand) const { return (present >> operand & 1U) != 0; }
  /// Its position among those that are there.
  [[nodiscard]] std::size_t at(Operand operand) const {
    return std::popcount(present & ((1U << operand) - 1));
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == total ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] int factors() const override { return 3; }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override;

  /// With a cache that is known to be empty, as in training, it is plain attention.
  [[nodiscard]] ir::Value simplified(const ir::Values& operands) const override;

  Scoring scoring;              ///< A scale of zero stands for one over the root of a head's size.
  bool is_interleaved = false;  ///< The pairs that it rotates are neighbours, and not halves apart.
  std::array<float, 2> epsilons{};  ///< Of the norms of queries and of keys.
  Cache cache = Cache::copied;
  unsigned present = 0;  ///< A bit for each operand.
};

}  // namespace syclone::ops
