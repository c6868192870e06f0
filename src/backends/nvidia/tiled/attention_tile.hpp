// Attention's two products of a block, on wgmma or on mma.sync.
#pragma once

#include <array>
#include <cstdint>

#include "backends/nvidia/attention.hpp"
#include "backends/nvidia/tiled/tile.hpp"
#ifdef SYCLONE_HOPPER
#include "backends/nvidia/sm90/tile.hpp"
#endif

namespace syclone::gpu::attention {

using nvidia::Fragment;
using nvidia::Matrices;

inline constexpr int block = AttentionSchedule::block;
inline constexpr int panel_chunks = block * row_chunks;
inline constexpr int panel_width = AttentionSchedule::panel_width;
inline constexpr int panel_steps = panel_width / 16;

/// A lane's share of a warp's 16 x 64 floats: in two rows, two of every eight columns.
using Panel = std::array<Fragment, panel_width / 8>;

/// The same, rounded to halves, as a left factor.
using Factor = std::array<Matrices, panel_steps>;

/// Calls `body(value, half, column)` in the first `Columns`. `half` tells the lane's two rows
/// apart.
template <int Columns = panel_width, class Body>
void for_each(Panel& panel, const Body& body) {
  const auto first = static_cast<int>(nvidia::fresh_thread() % 4 * 2);
#pragma unroll
  for (int index = 0; index < Columns / 2; ++index)
    body(panel[index / 4][index % 4], index / 2 % 2, first + index / 4 * 8 + index % 2);
}

/// Calls `body(left value, right value, half, column)`.
template <class Body>
void for_each_pair(Panel& left, Panel& right, const Body& body) {
  const auto first = static_cast<int>(nvidia::fresh_thread() % 4 * 2);
#pragma unroll
  for (int index = 0; index < panel_width / 2; ++index) {
    body(left[index / 4][index % 4], right[index / 4][index % 4], index / 2 % 2,
         first + index / 4 * 8 + index % 2);
  }
}

#ifdef SYCLONE_HOPPER
using Copier = hopper::AsyncCopier;

/// Gives q k, and calls `meanwhile` where that overlaps best. The queries stay in local memory:
/// ptxas 12.9 overwrites a factor that a loop keeps in registers.
template <class T, int Panels, class Meanwhile>
Panel score(const Chunk* q, const Chunk* k, const WorkItem& /*item*/, const Meanwhile& meanwhile) {
  std::array<Panel, 1> scores{};
#pragma unroll
  for (int at = 0; at < Panels * panel_chunks; at += panel_chunks)
    hopper::start_step<T>(scores, nvidia::shared_address(q + at), nvidia::shared_address(k + at));
  meanwhile();
  hopper::finish_steps(scores);
  return scores[0];
}

/// sums += weights v.
template <class T>
void add_values(Panel& sums, const Factor& weights, const Chunk* v, const WorkItem& /*item*/) {
  hopper::pin(sums);
  hopper::begin_products();
#pragma unroll
  for (int step = 0; step < panel_steps; ++step)
    hopper::wgmma<T>(sums, weights[step],
                     hopper::describe(nvidia::shared_address(v), step * 16 * row_chunks));
  hopper::end_products();
  hopper::await_products<0>();
  hopper::pin(sums);
}
#else
using Copier = nvidia::AsyncCopier;

inline std::uint32_t address(const Chunk* panel, int row, int chunk) {
  return nvidia::shared_address(panel + swizzled(row, chunk));
}

template <class T>
void add_row(Panel& c, const Matrices& left, const auto& load_pair) {
#pragma unroll
  for (int pair = 0; pair < panel_steps; ++pair) {
    const Matrices right = load_pair(pair);
    nvidia::mma<T>(c[2 * pair], left, right[0], right[1]);
    nvidia::mma<T>(c[2 * pair + 1], left, right[2], right[3]);
  }
}

template <class T, int Panels, class Meanwhile>
Panel score(const Chunk* q, const Chunk* k, const WorkItem& item, const Meanwhile& meanwhile) {
  const int lane = item.lane();
  Panel scores{};
  meanwhile();
#pragma unroll
  for (int step = 0; step < Panels * panel_steps; ++step) {
    const int panel = step / panel_steps * panel_chunks;
    const int chunk = step % panel_steps * 2;
    add_row<T>(scores,
               nvidia::load_matrices(
                   address(q + panel, item.sub_group() * 16 + lane % 16, chunk + lane / 16)),
               [&](int pair) {
                 return nvidia::load_matrices(address(
                     k + panel, pair * 16 + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
               });
  }
  return scores;
}

template <class T>
void add_values(Panel& sums, const Factor& weights, const Chunk* v, const WorkItem& item) {
  const int lane = item.lane();
#pragma unroll
  for (int step = 0; step < panel_steps; ++step) {
    add_row<T>(sums, weights[step], [&](int pair) {
      return nvidia::load_transposed(address(v, step * 16 + lane % 16, 2 * pair + lane / 16));
    });
  }
}
#endif

}  // namespace syclone::gpu::attention
