// The inverses of a matrix's diagonal blocks, each in the smallest format that serves it.
#pragma once

#include <cstdint>

#include "ops/kernels/accessor.hpp"

namespace syclone {

/// From the smallest on, and within a size from the most exact on.
enum class BlockFormat : std::uint8_t {
  float16,
  float32_in_16,
  float64_in_16,
  float32,
  float64_in_32,
  float64,
  singular,  ///< No format: the block has no inverse.
};

inline constexpr int block_formats = 6;

/// Calls `visitor` with a value of the type that stores `format`.
template <class Visitor>
void visit_format(BlockFormat format, const Visitor& visitor) {
  switch (format) {
    case BlockFormat::float16: return visitor(Float16{});
    case BlockFormat::float32_in_16: return visitor(Truncated<float, std::uint16_t>{});
    case BlockFormat::float64_in_16: return visitor(Truncated<double, std::uint16_t>{});
    case BlockFormat::float32: return visitor(float{});
    case BlockFormat::float64_in_32: return visitor(Truncated<double, std::uint32_t>{});
    default: return visitor(double{});
  }
}

/// Blocks lie one after the other, each by columns. The last one is filled up with ones on its
/// diagonal.
struct PackedBlocks {
  static constexpr int max_size = 64;

  template <class Stored>
  [[nodiscard]] Stored* block(std::int32_t index) const {
    return reinterpret_cast<Stored*>(words + starts[index]);
  }

  std::uint64_t* words;
  const std::int32_t* starts;
  const BlockFormat* formats;
  std::int32_t size;  ///< Of a block's side.
};

/// Multiplies a vector by the blocks, in double.
template <class T>
struct BlockJacobiProblem {
  PackedBlocks blocks;
  const T* x;
  T* result;
  std::int32_t length;
};

}  // namespace syclone
