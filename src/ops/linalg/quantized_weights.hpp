// Weights that are quantised block by block, in a graph and in a plan.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ir/graph.hpp"
#include "ops/kernels/quantized_weights.hpp"

namespace syclone::ops {

/// See `QuantizedWeights`. As operands they are the bytes as [row, byte], and then floats as
/// [row, block]: the scales, and perhaps the zeros.
struct BlockFormat {
  bool operator==(const BlockFormat&) const = default;

  [[nodiscard]] std::size_t operand_count() const { return has_zeros ? 3 : 2; }
  /// Throws `Error` unless the operands from `first` on are such, for rows of `depth` weights.
  void check(const ir::Operands& operands, std::size_t first, std::int64_t depth) const;
  /// All the weights as float32, with the padding of each row's last block.
  [[nodiscard]] ir::Value dequantize(std::span<const ir::Value> operands) const;

  std::int32_t bits = 4;
  std::int32_t block = 32;
  bool has_zeros = false;
};

/// Splits each byte along the last axis into its fields of `bits` bits, the low ones first.
ir::Value split_bytes(ir::Value bytes, std::int64_t bits);

/// The operands for such weights, from the tensors of a file, which have `rows` rows in any shape.
/// `zeros` may be null, floats, or packed as the codes are.
ir::Values block_operands(ir::Value codes, ir::Value scales, ir::Value zeros, std::int64_t rows,
                          std::int64_t bits);

/// The rows that `indices` name, with zeros for an index that is out of range, in the scales' type.
ir::Value gather_quantized(const BlockFormat& format, ir::Values operands, ir::Value indices);

/// All the weights as `dtype`, unpacked anew in each run when `user` needs them, so that they take
/// memory only then. The block must be a multiple of `QuantizedWeights::run`.
ir::Value unpack_for(ir::Value user, const BlockFormat& format, ir::Values operands, DType dtype);

/// Such weights as they lie in a file, ready to be bound.
struct PendingWeights {
  /// For the operands from `first` on. The block must be a multiple of `QuantizedWeights::run`.
  PendingWeights(const BlockFormat& format, Lowering& lowering, std::size_t first);

  QuantizedWeights operator()(Binder& bind) const;

  [[nodiscard]] PendingWeights rows(std::int64_t first, std::int64_t count) const;

  /// Writes all rows, or those that dense `indices` name, to dense rows of whole runs.
  void dequantize(Emitter& emit, const View& to, const std::optional<View>& indices = {}) const;

  BlockFormat format;
  View codes;
  View scales;
  std::optional<View> zeros;
};

}  // namespace syclone::ops
