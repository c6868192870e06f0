// The ring of stages through which `HopperGemm` gets its operands, and how one work-item fills it.
#pragma once

#include <array>
#include <cstdint>

#include "backends/nvidia/products.hpp"
#include "backends/nvidia/sm90/tma.hpp"

namespace syclone::gpu::gemm {

using hopper::Barrier;
using hopper::Corner;

/// A position in the ring. A stage is "full" once it has arrived, and "free" once it has been read.
class Ring {
 public:
  Ring(const HopperSchedule& schedule, std::uint32_t memory)
      : schedule_(schedule), memory_(memory), barriers_(memory + schedule.barriers_offset()) {}

  void initialize() {
    const int readers =
        schedule_.warps() / (schedule_.in_turns ? 2 : 1) * (schedule_.in_pairs ? 2 : 1);
    for (Ring ring = *this; ring.lap_ == 0; ring.advance()) {
      ring.full().initialize(1);
      ring.free().initialize(readers);
    }
    Barrier::publish_initialized();
  }

  [[nodiscard]] std::uint32_t a(int row) const {
    return memory_ + (stage_ * schedule_.rows + row) * row_bytes;
  }
  [[nodiscard]] std::uint32_t b(int step) const {
    return memory_ + schedule_.b_offset() +
           (schedule_.keeps_b ? step : stage_) * schedule_.columns * row_bytes;
  }
  [[nodiscard]] Barrier free() const {
    return {full().address + HopperSchedule::stage_barrier_bytes / 2};
  }

  /// Waits until the stage can take `bytes`, and gives the barrier that they must signal.
  [[nodiscard]] Barrier reserve(int bytes) const {
    free().wait(~lap_ & 1);
    full().arrive_and_expect(bytes);
    return full();
  }

  void await() const { full().wait(lap_ & 1); }

  void advance() {
    if (++stage_ < schedule_.stages.value()) return;
    stage_ = 0;
    ++lap_;
  }

  void skip(int steps) {
    std::uint32_t laps = stage_ + steps;
    stage_ = schedule_.stages.peel(laps);
    lap_ += laps;
  }

 private:
  [[nodiscard]] Barrier full() const {
    return {barriers_ + stage_ * HopperSchedule::stage_barrier_bytes};
  }

  const HopperSchedule& schedule_;
  std::uint32_t memory_;
  std::uint32_t barriers_;
  int stage_ = 0;
  std::uint32_t lap_ = 0;
};

/// A work-group's tiles, and its part of each.
struct Share {
  Share(const HopperSchedule& schedule, std::uint32_t group) {
    const int shift = sycl::ctz(schedule.splits);
    first_tile = static_cast<int>(group >> shift);
    split = static_cast<int>(group) & (schedule.splits - 1);
    first_step = (split * schedule.steps) >> shift;
    steps = (((split + 1) * schedule.steps) >> shift) - first_step;
    residual_steps = split == 0 ? schedule.residual_steps : 0;
  }

  [[nodiscard]] Corner locate(const HopperSchedule& schedule, std::uint32_t tile) const {
    std::uint32_t stripe = schedule.batch_tiles.peel(tile);
    std::uint32_t column = schedule.stripe_tiles.peel(stripe);
    const Divisor height = static_cast<int>(stripe) == schedule.last_stripe
                               ? schedule.last_height
                               : schedule.stripe_height;
    const int row = static_cast<int>(stripe) * schedule.stripe_height.value() + height.peel(column);
    return {static_cast<int>(column) * schedule.columns, row * schedule.rows,
            static_cast<int>(tile)};
  }

  [[nodiscard]] int rank_in_pair() const { return first_tile % 2; }

  int first_tile;
  int split;
  int first_step;
  int steps;
  int residual_steps;
};

template <bool ForTraining>
void load_factors(const HopperProduct& product, const Share& share, int steps, const Corner& tile,
                  bool needs_b, Ring& ring) {
  const ProductProblem& p = product.problem;
  const HopperSchedule& schedule = product.schedule;
  const int a_batch = p.a_batch.axes[0].stride != 0 ? tile.batch : 0;
  // A convolution's maps hold its groups side by side, as their third axis counts the taps.
  const int b_batch = p.b_batch.axes[0].stride != 0 && !p.windowed ? tile.batch : 0;
  const int column = tile.column + (p.windowed ? tile.batch * p.n : 0);

  const Window::Point origin = p.window.origin(tile.row);
  std::uint32_t tap = share.first_step;
  const int first_channel = tile.batch * p.depth;
  int channel = schedule.tap_steps.peel(tap) * schedule.step_depth;
  Window::Point shift = p.window.shift(tap);
#pragma nounroll
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const Barrier full =
        ring.reserve((schedule.rows + (needs_b ? schedule.columns : 0)) * row_bytes);
    if (p.windowed) {
      hopper::load_taps(ring.a(0), product.a, origin, shift, first_channel + channel, full);
    } else {
      hopper::load_box(ring.a(0), product.a, {channel, tile.row, a_batch}, full);
    }
    if (ForTraining && schedule.in_pairs) {
      const int half = share.rank_in_pair() * schedule.columns / 2;
      hopper::load_box_for_pair(ring.b(step) + half * row_bytes, product.b,
                                {channel, column + half, 0}, full);
    } else if (needs_b) {
      hopper::load_box(ring.b(step), product.b, {channel, column, b_batch + static_cast<int>(tap)},
                       full);
    }
    channel += schedule.step_depth;
    if (channel >= p.depth) {
      channel = 0;
      shift = p.window.shift(++tap);
    }
  }
}

/// A box of a factor that is read across is one square panel.
template <bool IsWindowed, bool InPairs = false>
void load_across(const HopperProduct& product, const Share& share, int steps, const Corner& tile,
                 bool needs_b, Ring& ring) {
  constexpr int side = HopperSchedule::band_rows;
  constexpr int most_panels = 4;
  const HopperSchedule& schedule = product.schedule;
  std::array<Window::Point, most_panels> shifts;
  std::array<int, most_panels> channels;
#pragma unroll
  for (int panel = 0; panel < most_panels; ++panel) {
    // What lies past the last tap is not stored.
    std::uint32_t tap = sycl::min(tile.column + panel * side, product.problem.n - 1);
    channels[panel] = product.tap_columns.peel(tap) & -side;
    shifts[panel] = product.b_window.shift(tap);
  }
  int k = (tile.batch * schedule.steps + share.first_step) * side;
#pragma nounroll
  for (int step = 0; step < steps; ++step, ring.advance(), k += side) {
    const Window::Point origin = product.b_window.origin(k);
    const Barrier full =
        ring.reserve((schedule.rows + (needs_b ? schedule.columns : 0)) * row_bytes);
    if (schedule.across == Across::both) {
#pragma nounroll
      for (int row = 0; row < schedule.rows; row += side)
        hopper::load_box(ring.a(row), product.a, {tile.row + row, k, 0}, full);
    } else {
      hopper::load_box(ring.a(0), product.a, {k, tile.row, 0}, full);
    }
#pragma unroll
    for (int panel = 0; panel < most_panels; ++panel) {
      if (!needs_b || panel * side >= schedule.columns) break;
      const std::uint32_t to = ring.b(step) + panel * side * row_bytes;
      if (IsWindowed) {
        hopper::load_taps(to, product.b, origin, shifts[panel], channels[panel], full);
      } else if (!InPairs) {
        hopper::load_box(to, product.b, {tile.column + panel * side, k, 0}, full);
      } else if (panel % 2 == share.rank_in_pair()) {
        hopper::load_box_for_pair(to, product.b, {tile.column + panel * side, k, 0}, full);
      }
    }
  }
}

inline void load_adapter(const HopperProduct& product, const Corner& tile, bool needs_b,
                         Ring& ring) {
  const HopperSchedule& schedule = product.schedule;
  const Barrier full = ring.reserve((schedule.rows + (needs_b ? schedule.columns : 0)) * row_bytes);
  hopper::load_box(ring.a(0), product.adapter_a, {0, tile.row, 0}, full);
#pragma nounroll
  for (int panel = 0; needs_b && panel < schedule.columns; panel += HopperSchedule::band_rows) {
    const int column = tile.column + panel;
    hopper::load_box(ring.b(schedule.steps - 1) + panel * row_bytes, product.adapter_b,
                     schedule.across == Across::b ? Corner{column, 0, 0} : Corner{0, column, 0},
                     full);
  }
  ring.advance();
}

template <bool ForTraining>
void load_tiles(const HopperProduct& product, const Share& share, Ring ring) {
  const HopperSchedule& schedule = product.schedule;
#pragma nounroll
  for (int tile = share.first_tile; tile < schedule.tiles; tile += schedule.clusters) {
    Corner corner = share.locate(schedule, tile);
    const bool needs_b = !schedule.keeps_b || tile == share.first_tile;
    const bool has_adapter = ForTraining && schedule.has_adapter;
    const int steps = share.steps - (has_adapter ? 1 : 0);
    if (!ForTraining || schedule.across == Across::neither) {
      load_factors<ForTraining>(product, share, steps, corner, needs_b, ring);
    } else if (product.tap_columns.value() > 1) {
      load_across<true>(product, share, steps, corner, needs_b, ring);
    } else if (schedule.in_pairs) {
      load_across<false, true>(product, share, steps, corner, needs_b, ring);
    } else {
      load_across<false>(product, share, steps, corner, needs_b, ring);
    }
    if (has_adapter) load_adapter(product, corner, needs_b, ring);
    const int first_column = corner.column;
    const int first_slope = share.residual_steps - schedule.slope_steps;
#pragma nounroll
    for (int step = 0; step < share.residual_steps; ++step, ring.advance()) {
      const bool is_slope = ForTraining && step >= first_slope;
      if (is_slope) corner.column = first_column + (step - first_slope) * schedule.step_depth;
      hopper::load_box(ring.a(0), is_slope ? product.companion : product.residual, corner,
                       ring.reserve(schedule.rows * row_bytes));
      corner.column += schedule.residual_columns;
    }
  }
}

}  // namespace syclone::gpu::gemm
