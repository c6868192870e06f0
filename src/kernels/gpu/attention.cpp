// Attention on tensor cores, after Dao's FlashAttention-2 (2023). Each warp keeps sixteen queries,
// their running softmax and their sums in registers, while keys and values pass through local
// memory.
#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/gpu/entry.hpp"
#include "kernels/gpu/kernels.hpp"
#ifdef __NVPTX__
#include "kernels/gpu/tile_nvidia.hpp"

namespace syclone::gpu {
namespace {

using nvidia::AsyncCopier;
using nvidia::Fragment;
using nvidia::Matrices;

constexpr int block = AttentionSchedule::block;
constexpr int panel_chunks = block * row_chunks;
constexpr int panel_width = AttentionSchedule::panel_width;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Copies `block` rows as panels of 128 bytes. What lies past the matrix becomes zeros.
template <class T, int Panels>
void copy_rows(Chunk* to, const AttentionProblem::Matrices& matrices, int batch, int first_row,
               int rows, int columns, int thread) {
  constexpr int row_gap = AttentionSchedule::group_size / row_chunks;
  const T* const matrix = matrices.data.as<T>() + matrices.batch_at(batch);
#pragma unroll
  for (int index = 0; index < Panels * block / row_gap; ++index) {
    const int panel = index / (block / row_gap);
    const int row = thread / row_chunks + index % (block / row_gap) * row_gap;
    const int column = panel * panel_width + thread % row_chunks * (panel_width / row_chunks);
    const bool present = first_row + row < rows && column < columns;
    AsyncCopier::copy(to + panel * panel_chunks + swizzled(row, thread % row_chunks),
                      matrix + (present ? (first_row + row) * matrices.row_stride + column : 0),
                      present);
  }
}

/// Folds the four lanes that share a row of a fragment.
template <class Fold>
float fold_row(const WorkItem& item, float value, const Fold& fold) {
  value = fold(value, sycl::permute_group_by_xor(item.item.get_sub_group(), value, 1));
  return fold(value, sycl::permute_group_by_xor(item.item.get_sub_group(), value, 2));
}

/// A lane's share of sixteen rows of `8 * Count` floats: in two rows, two of every eight columns.
template <int Count>
struct Rows {
  /// Calls `body(value, half, column)`, where `half` tells the lane's two rows apart.
  template <class Body>
  void for_each(int lane, const Body& body) {
#pragma unroll
    for (int index = 0; index < 4 * Count; ++index)
      body(fragments[index / 4][index % 4], index / 2 % 2,
           index / 4 * 8 + lane % 4 * 2 + index % 2);
  }

  std::array<Fragment, Count> fragments{};
};

using Scores = Rows<block / 8>;

/// Reads the elements of a bias or a mask that lie under a lane's scores.
Scores read_under(const AttentionProblem& p, const AttentionProblem::Matrices& matrices, int batch,
                  int query, int key, int lane) {
  const float* const matrix = matrices.data.as<float>() + matrices.batch_at(batch);
  const std::array rows{matrix + std::min(query, p.queries - 1) * matrices.row_stride + key,
                        matrix + std::min(query + 8, p.queries - 1) * matrices.row_stride + key};
  Scores values;
  if (key + block <= p.keys) {
    values.for_each(lane, [&](float& x, int half, int column) { x = rows[half][column]; });
  } else {
    values.for_each(lane, [&](float& x, int half, int column) {
      x = key + column < p.keys ? rows[half][column] : 0;
    });
  }
  return values;
}

void adjust(const AttentionProblem& p, Scores& scores, int batch, int query, int key, int lane) {
  const Scores bias = p.bias.data ? read_under(p, p.bias, batch, query, key, lane) : Scores{};
#pragma unroll
  for (int index = 0; index < block / 2; ++index) {
    float& x = scores.fragments[index / 4][index % 4];
    x = sycl::fma(x, p.scoring.scale, bias.fragments[index / 4][index % 4]);
  }
  if (p.mask.data) {
    const Scores mask = read_under(p, p.mask, batch, query, key, lane);
#pragma unroll
    for (int index = 0; index < block / 2; ++index) {
      if (mask.fragments[index / 4][index % 4] != 0) continue;
      scores.fragments[index / 4][index % 4] =
          p.scoring.filler + (p.scoring.fills_first ? bias.fragments[index / 4][index % 4] : 0);
    }
  }
  if (key + block > p.keys)
    scores.for_each(lane,
                    [&](float& x, int, int column) { x = key + column < p.keys ? x : -infinity; });
}

}  // namespace

template <class T, int Panels>
void run(const Attention<T, Panels>& kernel, const WorkItem& item) {
  constexpr int steps = Panels * row_chunks / 2;  // Of sixteen elements.
  constexpr int stage_chunks = 2 * Panels * panel_chunks;
  const AttentionProblem& p = kernel.problem;
  std::uint32_t group = item.group();
  const int first_query = kernel.query_blocks.peel(group) * block;
  const auto batch = static_cast<int>(group);
  const int lane = item.thread() % 32;
  const int warp_row = item.thread() / 32 * 16;
  const int query = first_query + warp_row + lane / 4;

  const auto stage = [&](int key) { return item.local_memory + key / block % 2 * stage_chunks; };
  const auto fetch = [&](int key) {
    if (key < p.keys) {
      copy_rows<T, Panels>(stage(key), p.k, batch, key, p.keys, p.depth, item.thread());
      copy_rows<T, Panels>(stage(key) + stage_chunks / 2, p.v, batch, key, p.keys, p.value_depth,
                           item.thread());
    }
    AsyncCopier::end_batch();
  };
  const auto at = [](const Chunk* matrix, int row, int chunk) {
    return nvidia::shared_address(matrix + chunk / row_chunks * panel_chunks +
                                  swizzled(row, chunk % row_chunks));
  };

  // The queries pass through the second stage before the keys need it.
  copy_rows<T, Panels>(stage(block), p.q, batch, first_query, p.queries, p.depth, item.thread());
  fetch(0);
  AsyncCopier::wait<0>();
  item.barrier();
  std::array<Matrices, steps> queries;
#pragma unroll
  for (int step = 0; step < steps; ++step)
    queries[step] =
        nvidia::load_matrices(at(stage(block), warp_row + lane % 16, 2 * step + lane / 16));

  Rows<2 * steps> sums;
  std::array tops{-infinity, -infinity};
  std::array totals{0.0F, 0.0F};
#pragma nounroll
  for (int key = 0; key < p.keys; key += block) {
    AsyncCopier::wait<0>();
    item.barrier();
    fetch(key + block);

    Scores scores;
#pragma unroll
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int pair = 0; pair < block / 16; ++pair) {
        const Matrices k = nvidia::load_matrices(
            at(stage(key), pair * 16 + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        nvidia::mma<T>(scores.fragments[2 * pair], queries[step], k[0], k[1]);
        nvidia::mma<T>(scores.fragments[2 * pair + 1], queries[step], k[2], k[3]);
      }
    }
    adjust(p, scores, batch, query, key, lane);

    std::array shifts = tops;
    std::array<float, 2> decays;
    scores.for_each(lane,
                    [&](float x, int half, int) { shifts[half] = sycl::fmax(shifts[half], x); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top =
          fold_row(item, shifts[half], [](float a, float b) { return sycl::fmax(a, b); });
      // While all scores are minus infinity, their weights are zero and later keys may count.
      shifts[half] = top == -infinity ? 0 : top;
      decays[half] = nvidia::exponential(tops[half] - shifts[half]);
      tops[half] = top;
      totals[half] *= decays[half];
    }
    sums.for_each(lane, [&](float& x, int half, int) { x *= decays[half]; });
    scores.for_each(lane, [&](float& x, int half, int) {
      x = nvidia::exponential(x - shifts[half]);
      totals[half] += x;
    });

#pragma unroll
    for (int pair = 0; pair < block / 16; ++pair) {
      const Matrices weights =
          nvidia::narrow<T>(scores.fragments[2 * pair], scores.fragments[2 * pair + 1]);
#pragma unroll
      for (int step = 0; step < steps; ++step) {
        const Matrices v = nvidia::load_transposed(
            at(stage(key) + stage_chunks / 2, pair * 16 + lane % 16, 2 * step + lane / 16));
        nvidia::mma<T>(sums.fragments[2 * step], weights, v[0], v[1]);
        nvidia::mma<T>(sums.fragments[2 * step + 1], weights, v[2], v[3]);
      }
    }
  }

  visit_float(p.output.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = fold_row(item, totals[half], [](float a, float b) { return a + b; });
      const float factor = 1 / total;
      const bool is_void = p.scoring.zeroes_nan && !(total > 0);
      const int row = query + 8 * half;
#pragma unroll
      for (int index = 0; index < 2 * steps; ++index) {
        if (row >= p.queries || index * 8 >= p.value_depth) continue;
        const Fragment& sum = sums.fragments[index];
        store_run(p.output.as<Stored>() + p.output_at(batch) + row * p.output_row_stride +
                      index * 8 + lane % 4 * 2,
                  is_void ? Floats<2>{}
                          : Floats<2>{{sum[2 * half] * factor, sum[2 * half + 1] * factor}});
      }
    }
  });
}

namespace {
[[maybe_unused]] const bool registered =
    register_kernels(KernelList<Attention<Float16, 1>, Attention<Float16, 2>,
                                Attention<BFloat16, 1>, Attention<BFloat16, 2>>{});
}

}  // namespace syclone::gpu
#endif
