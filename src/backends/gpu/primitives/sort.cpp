#include "backends/gpu/primitives/sort.hpp"

#include <limits>
#include <utility>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/primitives/atomic.hpp"
#include "backends/gpu/primitives/batch.hpp"

namespace syclone::gpu {
namespace {

/// NaN is largest, and the two zeros are equal.
template <class Key>
Key encode(const SortPass<Key>& p, Key bits) {
  using Encoding = typename SortPass<Key>::Encoding;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  constexpr auto infinity = static_cast<Key>(sizeof(Key) == 4 ? 0x7F800000 : 0x7FF0000000000000);
  if (p.encoding == Encoding::floating) {
    const Key magnitude = bits & ~sign;
    bits = magnitude > infinity ? ~Key{0} : bits == magnitude ? sign + magnitude : sign - magnitude;
  } else if (p.encoding == Encoding::twos_complement) {
    bits ^= sign;
  }
  return p.descending ? ~bits : bits;
}

/// The entries at these places of these rows. Past a row's end, they come after all others.
template <class Key, std::size_t Size>
std::array<SortEntry<Key>, Size> load_entries(const SortPass<Key>& p,
                                              const std::array<std::int32_t, Size>& rows,
                                              const std::array<std::uint32_t, Size>& places) {
  const auto length = static_cast<std::uint32_t>(p.length);
  std::array<std::int32_t, Size> at;
#pragma unroll
  for (std::size_t k = 0; k < Size; ++k)
    at[k] = rows[k] * p.length + to_int32(std::min(places[k], length - 1));
  std::array<SortEntry<Key>, Size> entries;
  const auto encode_all = [&](const auto& words) {
#pragma unroll
    for (std::size_t k = 0; k < Size; ++k)
      entries[k] = {encode(p, sycl::bit_cast<Key>(words[k])), static_cast<std::int32_t>(places[k])};
  };
  if (p.from != nullptr) {
#pragma unroll
    for (std::size_t k = 0; k < Size; ++k) entries[k] = p.from[at[k]];
  } else if constexpr (sizeof(Key) == 8) {
    encode_all(load_batch<Key>({p.keys.data, DType::uint64}, at));
  } else if (p.encoding == SortPass<Key>::Encoding::floating) {
    encode_all(load_batch<float>(p.keys, at));
  } else {
    encode_all(load_batch<Key>(p.keys, at));
  }
#pragma unroll
  for (std::size_t k = 0; k < Size; ++k) {
    if (places[k] >= length) entries[k] = {~Key{0}, std::numeric_limits<std::int32_t>::max()};
  }
  return entries;
}

/// A radix sort's tile. Each team has a stretch of it, which its members take in rounds.
template <class Key>
struct RadixTile {
  static constexpr int team_size = PlaceByDigit<Key>::team_size;
  static constexpr int rounds = SortPass<Key>::max_tile / SortPass<Key>::group_size;

  RadixTile(const SortPass<Key>& p, const WorkItem& item, int shift)
      : row(item.group()), index(p.tiles.peel(row)), shift(shift) {
    const std::uint32_t first = static_cast<std::uint32_t>(index) * p.max_tile +
                                item.thread() / team_size * team_size * rounds +
                                item.thread() % team_size;
    std::array<std::int32_t, rounds> rows;
    std::array<std::uint32_t, rounds> places;
#pragma unroll
    for (int k = 0; k < rounds; ++k) {
      rows[k] = to_int32(row);
      places[k] = first + k * team_size;
    }
    entries = load_entries(p, rows, places);
    count = to_int32(ceil_div<std::int64_t>(std::int64_t{p.length} - first, team_size));
  }

  [[nodiscard]] int digit_of(Key key) const {
    return static_cast<int>(key >> shift) & (Radix::digits - 1);
  }
  [[nodiscard]] int digit(int round) const { return digit_of(entries[round].key); }

  std::uint32_t row;
  std::int32_t index;
  int shift;
  int count;  ///< Of the rounds in which this work-item has an entry.
  std::array<SortEntry<Key>, rounds> entries;
};

/// The sum of the values of the work-items before this one, in two levels.
std::int32_t sum_earlier(std::int32_t value, std::int32_t* scratch, const WorkItem& item) {
  constexpr int side = 1 << Radix::bits / 2;
  std::int32_t* const of_block = scratch + Radix::digits;
  const int block = item.thread() / side;
  scratch[item.thread()] = value;
  item.barrier();
  std::int32_t sum = 0;
#pragma unroll
  for (int k = 0; k < side; ++k) sum += k < item.thread() % side ? scratch[block * side + k] : 0;
  if (item.thread() % side == side - 1) of_block[block] = sum + value;
  item.barrier();
#pragma unroll
  for (int k = 0; k < side; ++k) sum += k < block ? of_block[k] : 0;
  return sum;
}

/// Where a tile's entries with the work-item's digit begin in their row.
template <class Key>
std::int32_t find_start(const PlaceByDigit<Key>& kernel, const RadixTile<Key>& tile,
                        std::int32_t* scratch, const WorkItem& item) {
  const std::int32_t tiles = kernel.pass.tiles.value();
  const auto count = [&](std::int32_t of) {
    return kernel.counts[(std::int64_t{tile.row} * tiles + of) * Radix::digits + item.thread()];
  };
  std::int32_t in_earlier_tiles = 0;
  std::int32_t in_row = 0;
  if (kernel.counts_are_running) {
    in_earlier_tiles = tile.index == 0 ? 0 : count(tile.index - 1);
    in_row = count(tiles - 1);
  } else {
#pragma unroll 16
    for (std::int32_t other = 0; other < tiles; ++other) {
      in_earlier_tiles += other < tile.index ? count(other) : 0;
      in_row += count(other);
    }
  }
  return sum_earlier(in_row, scratch, item) + in_earlier_tiles;
}

/// For each of the work-item's entries, how many of its team's come before it and have its digit.
/// It leaves how many have each digit in `counts`, which is [team][digit], and as much again.
template <class Key>
auto rank_in_teams(const RadixTile<Key>& tile, std::int32_t* counts, const WorkItem& item) {
  constexpr int teams = PlaceByDigit<Key>::teams;
  auto* const members = reinterpret_cast<std::uint32_t*>(counts + teams * Radix::digits);
#pragma unroll
  for (int k = 0; k < 2 * teams; ++k) counts[k * Radix::digits + item.thread()] = 0;
  const std::uint32_t own_bit = 1U << item.thread() % tile.team_size;
  std::array<std::int32_t, RadixTile<Key>::rounds> ranks;
#pragma unroll
  for (int round = 0; round < tile.rounds; ++round) {
    const int slot = item.thread() / tile.team_size * Radix::digits + tile.digit(round);
    item.barrier();
    if (round < tile.count) LocalAtomic<std::uint32_t>(members[slot]) |= own_bit;
    item.barrier();
    const std::uint32_t peers = members[slot];
    const auto earlier = static_cast<std::int32_t>(sycl::popcount(peers & (own_bit - 1)));
    ranks[round] = counts[slot] + earlier;
    item.barrier();
    if (round < tile.count && earlier == 0) {
      counts[slot] += static_cast<std::int32_t>(sycl::popcount(peers));
      members[slot] = 0;
    }
  }
  item.barrier();
  return ranks;
}

}  // namespace

template <class Key>
void run(const SortTiles<Key>& kernel, const WorkItem& item) {
  constexpr int group_size = SortPass<Key>::group_size;
  const SortPass<Key>& p = kernel.pass;
  const int size = kernel.group_entries();
  const int tile_bits = kernel.tile_bits;
  const std::uint32_t first_tile = item.group() * (size >> tile_bits);
  const auto last_tile = static_cast<std::uint32_t>(p.rows * p.tiles.value() - 1);
  const auto low_bits = [](int x, int bits) { return x & ((1 << bits) - 1); };
  auto* const entries = item.local<SortEntry<Key>>();

  for (int start = item.thread(); start < size; start += 2 * group_size) {
    std::array<std::int32_t, 2> rows;
    std::array<std::uint32_t, 2> places;
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const int slot = start + k * group_size;
      std::uint32_t row = std::min(first_tile + (slot >> tile_bits), last_tile);
      places[k] = (p.tiles.peel(row) << tile_bits) + low_bits(slot, tile_bits);
      rows[k] = to_int32(row);
    }
    const auto loaded = load_entries(p, rows, places);
    entries[start] = loaded[0];
    entries[start + group_size] = loaded[1];
  }

  // Each block of 2^level entries compares 2^pair_bits pairs, whose slots `pair_of` gives.
  const auto compare = [&](int level, int pair_bits, const auto& pair_of) {
    item.barrier();
    for (int pair = item.thread(); pair < size >> level << pair_bits; pair += group_size) {
      auto* const block = entries + (pair >> pair_bits << level);
      const auto [low, high] = pair_of(low_bits(pair, pair_bits));
      const SortEntry<Key> a = block[low];
      const SortEntry<Key> b = block[high];
      if (b.key < a.key || (b.key == a.key && b.position < a.position)) {
        block[low] = b;
        block[high] = a;
      }
    }
  };
  // Two sorted runs become one, of which only the start matters once that holds all that are kept.
  for (int level = 1; level <= tile_bits; ++level) {
    const int run_bits = std::min(level - 1, kernel.keep_bits);
    compare(level, run_bits,
            [&](int k) { return std::pair(k, (1 << (level - 1)) + (1 << run_bits) - 1 - k); });
    for (int bits = run_bits - 1; bits >= 0; --bits) {
      compare(level, std::min(level, kernel.keep_bits) - 1, [&](int k) {
        const int low = 2 * k - low_bits(k, bits);
        return std::pair(low, low + (1 << bits));
      });
    }
  }
  item.barrier();

  for (int k = item.thread(); k < size >> tile_bits << kernel.keep_bits; k += group_size) {
    const int tile = k >> kernel.keep_bits;
    const int rank = low_bits(k, kernel.keep_bits);
    if (rank >= p.keep || first_tile + tile > last_tile) continue;
    const SortEntry<Key> entry = entries[(tile << tile_bits) + rank];
    const std::int64_t place = std::int64_t{first_tile + tile} * p.keep + rank;
    if (p.to != nullptr) {
      p.to[place] = entry;
    } else {
      p.positions[place] = entry.position;
    }
  }
}

template <class Key>
void run(const CountDigits<Key>& kernel, const WorkItem& item) {
  static_assert(Radix::digits == SortPass<Key>::group_size);
  const RadixTile<Key> tile(kernel.pass, item, kernel.shift);
  auto* const counts = item.local<std::int32_t>();
  counts[item.thread()] = 0;
  item.barrier();
#pragma unroll
  for (int round = 0; round < tile.rounds; ++round) {
    if (round < tile.count) LocalAtomic<std::int32_t>(counts[tile.digit(round)]) += 1;
  }
  item.barrier();
  kernel.counts[std::int64_t{item.group()} * Radix::digits + item.thread()] = counts[item.thread()];
}

/// The tile is first ordered in local memory, so that it is written in runs.
template <class Key>
void run(const PlaceByDigit<Key>& kernel, const WorkItem& item) {
  constexpr int rounds = RadixTile<Key>::rounds;
  const SortPass<Key>& p = kernel.pass;
  const RadixTile<Key> tile(p, item, kernel.shift);
  auto* const scratch = item.local<std::int32_t>();
  auto* const counts = scratch + PlaceByDigit<Key>::scratch_words;
  const std::int32_t start = find_start(kernel, tile, scratch, item);
  auto slots = rank_in_teams(tile, counts, item);

  const auto count_of = [&](int team) -> auto& {
    return counts[team * Radix::digits + item.thread()];
  };
  std::int32_t in_tile = 0;
#pragma unroll
  for (int team = 0; team < kernel.teams; ++team) in_tile += count_of(team);
  std::int32_t next = sum_earlier(in_tile, scratch, item);
  scratch[item.thread()] = start - next;  // From a slot with this digit to its place.
#pragma unroll
  for (int team = 0; team < kernel.teams; ++team) {
    const std::int32_t own = std::exchange(count_of(team), next);
    next += own;
  }
  item.barrier();
#pragma unroll
  for (int round = 0; round < rounds; ++round)
    slots[round] += counts[item.thread() / tile.team_size * Radix::digits + tile.digit(round)];
  item.barrier();

  std::int32_t* const positions = counts;
  auto* const keys = reinterpret_cast<Key*>(positions + p.max_tile);
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    if (round >= tile.count) continue;
    keys[slots[round]] = tile.entries[round].key;
    positions[slots[round]] = tile.entries[round].position;
  }
  item.barrier();
#pragma unroll
  for (int round = 0; round < rounds; ++round) {
    const int slot = round * p.group_size + item.thread();
    if (slot >= p.length - tile.index * p.max_tile) continue;
    const std::int32_t place = slot + scratch[tile.digit_of(keys[slot])];
    if (p.to != nullptr) {
      p.to[std::int64_t{tile.row} * p.length + place] = {keys[slot], positions[slot]};
    } else if (place < p.keep) {
      p.positions[std::int64_t{tile.row} * p.keep + place] = positions[slot];
    }
  }
}

namespace {

template <class Key>
using SortKernels = KernelList<SortTiles<Key>, CountDigits<Key>, PlaceByDigit<Key>>;

[[maybe_unused]] const bool has_sort_kernels = register_kernels(SortKernels<std::uint32_t>{}) &&
                                               register_kernels(SortKernels<std::uint64_t>{});

}  // namespace
}  // namespace syclone::gpu
