// Sorting and selecting, as the host sees them. Both are stable.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/scalar.hpp"
#include "device/launch.hpp"
#include "ops/kernels/index.hpp"

namespace syclone::gpu {

/// `Key` is unsigned, and has the order that is wanted.
template <class Key>
struct alignas(2 * sizeof(Key)) SortEntry {
  Key key;
  std::int32_t position;
};

/// One pass over dense rows. The first reads the keys, and the last writes the positions. Between
/// two passes, rows hold entries.
template <class Key>
struct SortPass {
  static constexpr int group_size = 256;
  static constexpr int max_tile = 2048;
  enum class Encoding : std::uint8_t { natural, twos_complement, floating };

  Source keys{};
  Encoding encoding = Encoding::natural;
  bool descending = false;
  const SortEntry<Key>* from = nullptr;
  SortEntry<Key>* to = nullptr;
  std::int32_t* positions = nullptr;  ///< [row][keep]
  std::int32_t rows = 0;
  std::int32_t length = 0;
  std::int32_t keep = 0;
  Divisor tiles{};  ///< Of a row.
};

/// Puts the first `keep` of each tile in order, by a bitonic network in local memory. A work-group
/// takes several tiles if they are short.
template <class Key>
struct SortTiles {
  static constexpr bool starts_late = true;

  SortPass<Key> pass;
  int tile_bits;
  int keep_bits;  ///< Enough for `keep`.

  [[nodiscard]] int group_entries() const { return std::max(1 << tile_bits, 2 * pass.group_size); }
  [[nodiscard]] Grid grid() const {
    return {ceil_div(std::int64_t{pass.rows} * pass.tiles.value(), group_entries() >> tile_bits),
            pass.group_size, group_entries() * static_cast<int>(sizeof(SortEntry<Key>))};
  }
};

/// A radix sort orders by one digit at a time, from the lowest. A work-group has a tile.
struct Radix {
  static constexpr int bits = 8;
  static constexpr int digits = 1 << bits;
};

template <class Key>
struct CountDigits {
  SortPass<Key> pass;
  int shift;
  std::int32_t* counts;  ///< [row][tile][digit]

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{pass.rows} * pass.tiles.value(), pass.group_size,
            Radix::digits * sizeof(std::int32_t)};
  }
};

template <class Key>
struct PlaceByDigit {
  static constexpr int team_size = 32;  ///< As many as a word has bits.
  static constexpr int teams = SortPass<Key>::group_size / team_size;
  static constexpr int scratch_words = 2 * Radix::digits;

  SortPass<Key> pass;
  int shift;
  const std::int32_t* counts;
  bool counts_are_running;  ///< Each includes those of the tiles before it.

  [[nodiscard]] Grid grid() const {
    return {std::int64_t{pass.rows} * pass.tiles.value(), pass.group_size,
            scratch_words * 4 + pass.max_tile * static_cast<int>(sizeof(Key) + 4)};
  }
};

}  // namespace syclone::gpu
