// How a step of k lies in local memory, and how weights get a head start on their way there.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/nvidia/tiles.hpp"

namespace syclone::gpu {

inline constexpr int row_chunks = row_bytes / vector_bytes;

/// Where a chunk of a row lies in a stage. The swizzle spreads a column of chunks over all banks.
constexpr unsigned swizzled(unsigned row, unsigned chunk) {
  return row * row_chunks + (chunk ^ (row % row_chunks));
}

/// The same for a factor of an outer product, whose step of `Rows` rows lies in panels that are one
/// swizzled row wide.
template <int Rows>
constexpr unsigned in_panels(unsigned row, unsigned chunk) {
  return chunk / row_chunks * Rows * row_chunks + swizzled(row, chunk % row_chunks);
}

/// Of a product's factors. Device code has no table of dtypes.
constexpr int element_bytes(DType type) {
  if (type == DType::float32) return 4;
  return type == DType::float16 || type == DType::bfloat16 ? 2 : 1;
}

/// Has the first `threads` work-items of all groups bring the start of b into the cache, which they
/// can do while the kernel before this one finishes.
inline void prefetch_weights(const ProductProblem& p, const WorkItem& item, int threads) {
  constexpr std::int64_t line_bytes = 128;
  constexpr std::int64_t max_bytes = 8 << 20;
  const std::int64_t bytes =
      (std::int64_t{p.n - 1} * p.b_row_stride + p.k()) * element_bytes(p.b.type);
#pragma nounroll
  for (std::int64_t at = (std::int64_t{item.group()} * threads + item.thread()) * line_bytes;
       at < sycl::min(bytes, max_bytes); at += std::int64_t{item.groups()} * threads * line_bytes)
    WorkItem::prefetch(p.b.as<char>() + at);
}

}  // namespace syclone::gpu
