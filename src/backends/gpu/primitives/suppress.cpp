#include "backends/gpu/primitives/suppress.hpp"

#include "backends/gpu/kernels/entry.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::gpu {
namespace {

constexpr int chunk_size = RankedBoxes::chunk;
constexpr int helpers = Suppress::group_size / chunk_size;  ///< The work-items of a candidate.

using Box = Floats<4>;

/// The last candidate of a row stands in for those past it.
struct Candidate {
  Candidate(const RankedBoxes& ranked, std::int64_t row, std::int64_t rank) {
    const SuppressProblem& p = ranked.p;
    number = ranked.order[row * p.box_count + std::min<std::int64_t>(rank, p.box_count - 1)];
    box = reinterpret_cast<const Box*>(p.boxes)[row / p.classes * p.box_count + number];
  }

  [[nodiscard]] bool overlaps(Box other, float limit) const {
    return box_overlap(box.data(), other.data()) > limit;
  }

  std::int32_t number;
  Box box;
};

/// What a work-group knows of the chunk that it is at.
struct Sweep {
  std::array<Box, chunk_size> boxes;
  std::array<std::uint64_t, chunk_size> rivals;         ///< Who in the chunk overlaps a candidate.
  std::array<std::uint8_t, Suppress::group_size> hits;  ///< Whether a helper has ruled it out.
  /// Of each chunk if there are overlaps to look them up in, and else of this one.
  std::array<std::uint64_t, Suppress::max_chunks_with_overlaps> survivors;
  bool has_ended;

  [[nodiscard]] std::uint64_t find_survivors() const {
    static_assert(helpers == sizeof(std::uint32_t));
    std::uint64_t found = 0;
#pragma unroll 16
    for (int k = 0; k < chunk_size; ++k) {
      const std::uint32_t ruled_out = reinterpret_cast<const std::uint32_t*>(hits.data())[k];
      found |= std::uint64_t{(ruled_out | (rivals[k] & found)) == 0} << k;
    }
    return found;
  }
};
static_assert(sizeof(Sweep) <= Suppress::local_bytes);

}  // namespace

void run(const FindOverlaps& kernel, const WorkItem& item) {
  const RankedBoxes& ranked = kernel.ranked;
  std::uint32_t row = item.index();
  const std::int32_t rank = kernel.candidates.peel(row);
  const std::int32_t first = ranked.chunks.peel(row) * chunk_size;
  if (row >= static_cast<std::uint32_t>(ranked.rows) || first > rank) return;
  const Candidate own(ranked, row, rank);
  const float limit = *ranked.p.max_overlap;
  std::uint64_t found = 0;
#pragma unroll 8
  for (int k = 0; k < chunk_size; ++k)
    found |= std::uint64_t{own.overlaps(Candidate(ranked, row, first + k).box, limit)} << k;
  kernel.overlaps[item.index()] = found;
}

void run(const Suppress& kernel, const WorkItem& item) {
  const SuppressProblem& p = kernel.ranked.p;
  const std::int32_t chunks = kernel.ranked.chunks.value();
  const std::int64_t row = item.group();
  const auto limit = to_int32(std::clamp<std::int64_t>(*p.limit, 0, p.capacity));
  const float max_overlap = *p.max_overlap;
  const auto kept_box = [&](std::int32_t place) -> Box& {
    return reinterpret_cast<Box*>(kernel.kept_boxes)[row * p.capacity + place];
  };
  Sweep& sweep = *item.local<Sweep>();
  const int member = item.thread() / helpers;
  const int helper = item.thread() % helpers;

  std::int32_t size = 0;
  bool has_ended = false;
  for (std::int32_t chunk = 0; chunk < chunks && size < limit && !has_ended; ++chunk) {
    const std::int64_t rank = std::int64_t{chunk} * chunk_size + member;
    const Candidate own(kernel.ranked, row, rank);
    const float score = p.scores[row * p.box_count + own.number];
    bool is_hit = false;
    if (kernel.overlaps != nullptr) {
      const std::uint64_t* const overlaps = kernel.overlaps + row * chunks * p.box_count +
                                            std::min<std::int64_t>(rank, p.box_count - 1);
      if (helper == 0) sweep.rivals[member] = overlaps[std::int64_t{chunk} * p.box_count];
#pragma unroll 8
      for (std::int64_t earlier = helper; earlier < chunk; earlier += helpers)
        is_hit |= (overlaps[earlier * p.box_count] & sweep.survivors[earlier]) != 0;
    } else {
      constexpr int share = chunk_size / helpers;
      if (helper == 0) sweep.boxes[member] = own.box;
      for (std::int32_t earlier = helper; earlier < size; earlier += helpers)
        is_hit |= own.overlaps(kept_box(earlier), max_overlap);
      item.barrier();
      std::uint16_t rivals = 0;
      for (int k = 0; k < share; ++k)
        rivals |= own.overlaps(sweep.boxes[helper * share + k], max_overlap) ? 1 << k : 0;
      reinterpret_cast<std::uint16_t*>(sweep.rivals.data())[item.thread()] = rivals;
    }
    // NaNs come first, and end nothing.
    const bool has_threshold = p.least_score != nullptr;
    sweep.hits[item.thread()] =
        is_hit || rank >= p.box_count || (has_threshold && !(score > *p.least_score)) ? 1 : 0;
    item.barrier();
    std::uint64_t& found = sweep.survivors[kernel.overlaps != nullptr ? chunk : 0];
    if (item.thread() == Suppress::group_size - 1) {
      found = sweep.find_survivors();
      sweep.has_ended = has_threshold && score <= *p.least_score;
    }
    item.barrier();

    const std::uint64_t survivors = found;
    has_ended = sweep.has_ended;
    const std::int32_t place =
        size + to_int32(sycl::popcount(survivors & ((std::uint64_t{1} << member) - 1)));
    if (helper == 0 && (survivors >> member & 1) != 0 && place < limit) {
      p.kept[row * p.capacity + place] = own.number;
      if (kernel.overlaps == nullptr) kept_box(place) = own.box;
    }
    size = std::min(size + to_int32(sycl::popcount(survivors)), limit);
    item.barrier();
  }
  for (std::int64_t place = size + item.thread(); place < p.capacity; place += Suppress::group_size)
    p.kept[row * p.capacity + place] = -1;
}

namespace {
[[maybe_unused]] const bool has_suppress_kernels =
    register_kernels(KernelList<FindOverlaps, Suppress>{});
}

}  // namespace syclone::gpu
