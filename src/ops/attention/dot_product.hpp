// What the attention operators of all domains are written in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ir/registry.hpp"
#include "ops/attention/attention.hpp"

namespace syclone::ops {

/// Scaled dot-product attention on tensors of [batch, head, token, size]. Each head of the keys and
/// values serves a run of the query's.
struct DotProductAttention {
  /// The steps from q and k to the weights, in the order of ONNX's `qk_matmul_output_mode`.
  enum class Stage : std::uint8_t { scaled, capped, masked, normalized };

  /// [batch, head, query, key]
  [[nodiscard]] ir::Value scores(Stage stage) const;

  /// [batch, head, query, size]
  [[nodiscard]] ir::Value result() const;

  ir::Value query;
  ir::Value key;
  ir::Value value;
  ir::Value bias{};              ///< Null, or added to the scores.
  ir::Value mask{};              ///< Null, or true for the keys that a query sees.
  std::optional<float> scale{};  ///< By default, one over the root of a head's size.
  float softcap = 0;
  std::optional<DType> softmax_type{};
  bool may_hide_all = false;  ///< Whether a query may see no key. It then gives zeros.
  bool is_causal = false;     ///< These two are as in `Scoring`.
  std::int32_t window = -1;
  AttentionExtras extras{};
};

/// A required attribute that counts heads.
std::int64_t head_count(const ir::Call& call, const std::string& name);

/// From [batch, token, head * size] to [batch, head, token, size], and back.
ir::Value split_heads(ir::Value x, std::int64_t heads);
ir::Value join_heads(ir::Value x);

/// Rotates pairs of each head's first elements. The angles are [batch or 1, token, pair].
ir::Value rotate_pairs(ir::Value x, ir::Value cosines, ir::Value sines, bool interleaved);

}  // namespace syclone::ops
