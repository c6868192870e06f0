// How a work-group of `BlockAttention` takes its own rows past the blocks of the others.
#pragma once

#include <algorithm>
#include <limits>
#include <numbers>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/sm90/block_attention.hpp"
#include "backends/nvidia/sm90/slab.hpp"
#include "backends/nvidia/sm90/tma.hpp"

namespace syclone::gpu::sweep {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr int block = BlockAttentionProblem::block;

using Scores = hopper::Band<block>;
using Factor = std::array<nvidia::Matrices, block / 16>;

/// Calls `body(index, half, column)` for a lane's elements. `half` tells its two rows apart, and
/// `column` lacks its own offset.
template <int Columns = block, class Body>
void for_each(const Body& body) {
#pragma unroll
  for (int index = 0; index < Columns / 2; ++index)
    body(index, index / 2 % 2, index / 4 * 8 + index % 2);
}

template <std::size_t Count>
float& at(std::array<nvidia::Fragment, Count>& band, int index) {
  return band[index / 4][index % 4];
}

inline int lane_column() { return static_cast<int>(nvidia::fresh_lane() % 4 * 2); }

/// The rows are queries and the columns keys, or the other way round for `Sweep::by_key`.
template <class T, int Panels, Sweep Kind>
class Blocks {
  using Kernel = BlockAttention<T, Panels, Kind>;
  using Matrix = BlockAttentionProblem::Matrix;
  using Slab = hopper::Slab<T>;
  static constexpr bool by_key = Kind == Sweep::by_key;
  static constexpr int panel_bytes = block * row_bytes;

 public:
  using Sums = hopper::Band<Panels * block>;

  /// The blocks of one head run together, as they read the same rows. Where positions hide keys,
  /// those with the most work come first instead.
  Blocks(const Kernel& kernel, const WorkItem& item)
      : kernel_(kernel),
        p_(kernel.problem),
        item_(item),
        memory_(nvidia::uniform(static_cast<int>(nvidia::shared_address(item.local_memory)))),
        warp_(nvidia::uniform(item.thread() / 32)) {
    std::uint32_t index = item.group();
    if (p_.scoring.is_causal) {
      owner_ = kernel.owners.peel(index);
      first_row_ = block * static_cast<int>(by_key ? index : kernel.blocks.value() - 1 - index);
    } else {
      first_row_ = block * kernel.blocks.peel(index);
      owner_ = static_cast<int>(index);
    }
    const int batch = owner_ * kernel.heads;
    alignment_ = p_.align(batch);
    columns_ = met_by(first_row_, first_row_ + block - 1);
    columns_.first &= -block;
    end_batch_ = batch + (columns_.first < columns_.end ? kernel.heads : 0);
    ahead_ = {batch, columns_.first};

    if (is_loader()) {
#pragma unroll
      for (int stage = 0; stage <= Kernel::stages; ++stage) arrived(stage).initialize(1);
      hopper::Barrier::publish_initialized();
      constexpr auto own_matrices = by_key ? std::array{Kernel::k, Kernel::v, Kernel::v}
                                           : std::array{Kernel::q, Kernel::seed, Kernel::result};
      arrived(Kernel::stages).arrive_and_expect(Kernel::owned * Kernel::matrix_bytes);
#pragma unroll
      for (int place = 0; place < Kernel::owned; ++place)
        load(own(place), own_matrices[place], {batch, first_row_}, arrived(Kernel::stages));
    }
#pragma nounroll
    for (int stage = 0; stage < Kernel::stages; ++stage) refill(stage);
    item.barrier();
    arrived(Kernel::stages).wait(0);
    if (by_key) clear_past_keys(own(0), first_row_);
  }

  /// Turns a difference of scores into a power of two.
  [[nodiscard]] float unit() const {
    return std::numbers::log2e_v<float> * (p_.bias.data ? 1 : p_.scoring.scale);
  }

  [[nodiscard]] int row(int half) const {
    return first_row_ + warp_ * 16 + half * 8 + static_cast<int>(nvidia::fresh_lane() / 4);
  }

  [[nodiscard]] Kernel::BlockSummary& summary_of(int batch, int query) const {
    return kernel_.summaries[std::int64_t{batch} * ceil_div(p_.queries, block) + query / block];
  }
  [[nodiscard]] Kernel::BlockSummary& own_summary() const { return summary_of(owner_, first_row_); }

  /// Calls `body(scores, slopes, stage)` for each block that has any weight. It must start its
  /// products with `add`, and `sums` are what those change. In a gradient, the slopes, which are
  /// the weights' gradients, are ready after `await_slopes`.
  template <class Body, class... AllSums>
  void sweep(const Body& body, AllSums&... sums) {
    int stage = 0;
    std::uint32_t lap = 0;
#pragma nounroll
    for (Place place{owner_ * kernel_.heads, columns_.first}; place.batch < end_batch_;
         advance(place)) {
      Scores scores = hopper::unspecified<block>();
      Scores slopes = hopper::unspecified<block>();
      arrived(stage).wait(lap);
      if (!by_key) clear_past_keys(other(stage, 0), place.first);
      multiply(scores, own(0), other(stage, 0));
      if (p_.bias.data) load_bias(slopes, place);
      hopper::await_products<0>();
      hopper::pin(scores);
      if (p_.bias.data) {
        for_each([&](int index, int, int) {
          at(scores, index) = sycl::fma(at(scores, index), p_.scoring.scale, at(slopes, index));
        });
      }
      hide(scores, place.first);
      hopper::pin(scores);
      if (Kind != Sweep::forward) multiply(slopes, own(1), other(stage, 1));
      body(scores, slopes, stage);
      hopper::await_products<0>();
      (hopper::pin(sums), ...);
      item_.barrier();
      refill(stage);
      if (++stage == Kernel::stages) stage = 0, lap ^= 1;
    }
  }

  static void await_slopes(Scores& scores, Scores& slopes) {
    hopper::pin(scores);
    hopper::await_products<0>();
    hopper::pin(slopes);
  }

  [[nodiscard]] const Kernel::BlockSummary& summary(int stage) const {
    return *hopper::local<typename Kernel::BlockSummary>(summary_address(stage));
  }

  static Factor narrow(const Scores& values) {
    Factor factor;
#pragma unroll
    for (int step = 0; step < block / 16; ++step)
      factor[step] = nvidia::narrow<T>(values[2 * step], values[2 * step + 1]);
    return factor;
  }

  /// Starts to add the product of `factor` and one of a stage's two matrices.
  void add(Sums& sums, const Factor& factor, int stage, int matrix) const {
    hopper::pin(sums);
    hopper::begin_products();
#pragma unroll
    for (int step = 0; step < block / 16; ++step)
      hopper::wgmma<T>(sums, factor[step],
                       hopper::describe_panels(other(stage, matrix), step * 16 * row_chunks,
                                               block * row_chunks));
    hopper::end_products();
  }

  /// Replaces each sum by `function(sum, x)`, where x lies in its place in an owned matrix.
  template <class Function>
  void combine_with_own(Sums& sums, int place, const Function& function) const {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      Slab(slab(place, panel)).combine_into(&sums[panel * Slab::fragments], function);
  }

  /// Stores a result by way of an owned matrix, once the sweep is over.
  void store(const Sums& sums, int place, Matrix matrix) const {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      Slab(slab(place, panel)).write(&sums[panel * Slab::fragments]);
    hopper::publish_writes();
    hopper::sync_warp();
    if (!hopper::is_elected()) return;
    const auto [inner, outer] = kernel_.stacks[matrix].locate(owner_);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      hopper::store_box(slab(place, panel), kernel_.maps[matrix],
                        {panel * block, first_row_ + warp_ * 16, inner}, outer);
    hopper::await_stores();
  }

 private:
  /// A block of rows.
  struct Place {
    int batch;
    int first;
  };

  void advance(Place& place) const {
    place.first += block;
    if (place.first >= columns_.end) place = {place.batch + 1, columns_.first};
  }

  [[nodiscard]] bool is_loader() const { return warp_ == 0 && hopper::is_elected(); }
  [[nodiscard]] std::uint32_t own(int place) const {
    return memory_ + place * Kernel::matrix_bytes;
  }
  [[nodiscard]] std::uint32_t other(int stage, int matrix) const {
    return own(Kernel::owned + 2 * stage + matrix);
  }
  [[nodiscard]] std::uint32_t slab(int place, int panel) const {
    return own(place) + panel * panel_bytes + warp_ * HopperSchedule::slab_bytes;
  }
  [[nodiscard]] std::uint32_t summary_address(int stage) const {
    return memory_ + Kernel::summaries_offset + stage * Kernel::summary_bytes;
  }
  /// The one after the last stage's is that of the owned matrices.
  [[nodiscard]] hopper::Barrier arrived(int stage) const {
    return {memory_ + Kernel::barriers_offset + stage * 8};
  }

  /// The columns that any of the rows from `first` to `last` meets.
  [[nodiscard]] KeyRange met_by(int first, int last) const {
    const Scoring& scoring = p_.scoring;
    if (!by_key) return alignment_.seen_by(scoring, first, last);
    if (first >= alignment_.keys) return {0, 0};
    const std::int64_t end = std::int64_t{last} - alignment_.start + scoring.window;
    return {scoring.is_causal ? sycl::max(first - alignment_.start, 0) : 0,
            scoring.window < 0 ? p_.queries
                               : static_cast<int>(std::clamp<std::int64_t>(end, 0, p_.queries))};
  }

  void load(std::uint32_t to, Matrix matrix, const Place& place, hopper::Barrier barrier) const {
    const auto [inner, outer] = kernel_.stacks[matrix].locate(place.batch);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      hopper::load_box(to + panel * panel_bytes, kernel_.maps[matrix],
                       {panel * block, place.first, inner}, outer, barrier);
  }

  void refill(int stage) {
    if (ahead_.batch < end_batch_ && is_loader()) {
      arrived(stage).arrive_and_expect(2 * Kernel::matrix_bytes + Kernel::summary_bytes);
      load(other(stage, 0), by_key ? Kernel::q : Kernel::k, ahead_, arrived(stage));
      load(other(stage, 1), by_key ? Kernel::seed : Kernel::v, ahead_, arrived(stage));
      if (by_key)
        hopper::load_bytes(summary_address(stage), &summary_of(ahead_.batch, ahead_.first),
                           Kernel::summary_bytes, arrived(stage));
    }
    advance(ahead_);
  }

  /// What a cache holds past its length may be anything, and zero times NaN is not zero.
  void clear_past_keys(std::uint32_t keys_and_values, int first) const {
    if (alignment_.keys >= sycl::min(first + block, p_.keys)) return;
#pragma nounroll
    for (int index = item_.thread(); index < 2 * Kernel::matrix_bytes / vector_bytes;
         index += 128) {
      if (first + index / row_chunks % block >= alignment_.keys)
        hopper::local<Chunk>(keys_and_values)[index] = {};
    }
    hopper::publish_writes();
    item_.barrier();
  }

  /// Starts the products of all rows of `a` with all rows of `b`.
  static void multiply(Scores& products, std::uint32_t a, std::uint32_t b) {
    hopper::pin(products);
    hopper::begin_products();
    hopper::wgmma_anew<T>(products, hopper::describe(a, 0), hopper::describe(b, 0));
#pragma unroll
    for (int step = 1; step < Panels * 4; ++step) {
      const int chunk = step / 4 * block * row_chunks + step % 4 * 2;
      hopper::wgmma<T>(products, hopper::describe(a, chunk), hopper::describe(b, chunk));
    }
    hopper::end_products();
  }

  void load_bias(Scores& bias, const Place& place) const {
    const int row_stride = by_key ? 1 : p_.bias.row_stride;
    const int column_stride = by_key ? p_.bias.row_stride : 1;
    const int last_row = (by_key ? p_.keys : p_.queries) - 1;
    const int last_column = (by_key ? p_.queries : p_.keys) - 1;
    const float* const matrix = p_.bias.data.as<float>() + p_.bias.batch_at(place.batch);
    const std::array rows{matrix + sycl::min(row(0), last_row) * row_stride,
                          matrix + sycl::min(row(1), last_row) * row_stride};
    const int first = place.first + lane_column();
    for_each([&](int index, int half, int column) {
      at(bias, index) = rows[half][sycl::min(first + column, last_column) * column_stride];
    });
  }

  /// Makes minus infinity of the scores that their positions hide.
  void hide(Scores& scores, int first) const {
    // Given the other way round, these are the columns that all rows meet.
    const KeyRange common = met_by(first_row_ + block - 1, first_row_);
    if (common.first <= first && first + block <= common.end) return;
    const int origin = first + lane_column();
    const std::array met{met_by(row(0), row(0)), met_by(row(1), row(1))};
    const std::array firsts{met[0].first - origin, met[1].first - origin};
    const std::array ends{met[0].end - origin, met[1].end - origin};
    for_each([&](int index, int half, int column) {
      float& score = at(scores, index);
      score = firsts[half] <= column && column < ends[half] ? score : -infinity;
    });
  }

  const Kernel& kernel_;
  const AttentionProblem& p_;
  const WorkItem& item_;
  std::uint32_t memory_;
  int warp_;
  int owner_;  ///< The batch of its results.
  int first_row_;
  int end_batch_;
  Alignment alignment_;
  KeyRange columns_;
  Place ahead_;  ///< What is to be loaded next.
};

}  // namespace syclone::gpu::sweep
