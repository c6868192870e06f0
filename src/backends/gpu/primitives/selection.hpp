// Scatters and compaction, as the host sees them.
#pragma once

#include <cstdint>

#include "backends/gpu/primitives/grid.hpp"
#include "ops/movement/portable/gather.hpp"
#include "ops/reduce/portable/compact.hpp"

namespace syclone::gpu {

/// Finds the last term that goes to each row of a table. The winners start at -1.
struct ClaimRows {
  portable::Lookup lookup{};
  Indexer data_at;
  Indexer tuple_at;
  Divisor columns;
  std::int32_t* winners = nullptr;
  std::uint32_t terms;

  [[nodiscard]] Grid grid() const { return one_item_each(terms); }
};

/// Each row is its winner, or else that of the table. All are dense, and move in units of `width`
/// bytes.
struct TakeWinners {
  const void* table;
  const void* terms;
  const std::int32_t* winners;
  void* output;
  int width;
  Divisor row_units;
  std::uint32_t units;

  [[nodiscard]] Grid grid() const { return one_item_each(units); }
};

/// A scatter whose order cannot show: a maximum, a minimum or a sum of integers. The updates are
/// dense.
template <class T>
struct FoldAtomically {
  Fn fn;
  portable::Lookup lookup{};
  Indexer data_at;
  Indexer tuple_at;
  const T* updates = nullptr;
  T* data = nullptr;
  std::uint32_t size;

  [[nodiscard]] Grid grid() const { return one_item_each(size); }
};

/// A work-item has a block of an aligned mask.
struct CountTrue {
  portable::CountTrue p;

  [[nodiscard]] Grid grid() const { return one_item_each(p.count); }
};

/// A work-item has an element.
struct LocateTrue {
  portable::LocateTrue p;

  [[nodiscard]] Grid grid() const { return one_item_each(p.size); }
};

}  // namespace syclone::gpu
