// Attention on tensor cores, after Dao's FlashAttention-2 (2023). Each warp keeps sixteen queries'
// running softmax and sums in registers, while keys and values pass through local
// memory.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/attention.hpp"
#include "backends/nvidia/tiled/attention_block.hpp"

namespace syclone::gpu {
namespace {

using namespace attention;

/// The first score of a block.
struct Position {
  int batch;
  int query;
  int key;
};

/// Replaces each score by `alter(score, x)`, where x lies under it in a bias or a mask.
template <class Alter>
void alter_scores(const AttentionProblem& p, const AttentionProblem::Matrices& matrices,
                  const Position& at, Panel& scores, const Alter& alter) {
  const float* const matrix = matrices.data.as<float>() + matrices.batch_at(at.batch) + at.key;
  const unsigned thread = nvidia::fresh_thread();
  const int query = at.query + static_cast<int>(thread / 32 * 16 + thread % 32 / 4);
  const std::array rows{matrix + sycl::min(query, p.queries - 1) * matrices.row_stride,
                        matrix + sycl::min(query + 8, p.queries - 1) * matrices.row_stride};
  if (at.key + block <= p.keys && matrices.row_stride % 2 == 0 &&
      reinterpret_cast<std::uintptr_t>(matrix) % sizeof(Floats<2>) == 0) {
#pragma unroll
    for (int index = 0; index < block / 4; ++index) {
      const auto pair =
          *reinterpret_cast<const sycl::float2*>(rows[index % 2] + index / 2 * 8 + thread % 4 * 2);
      float* const x = &scores[index / 2][index % 2 * 2];
      x[0] = alter(x[0], pair[0]);
      x[1] = alter(x[1], pair[1]);
    }
  } else {
    for_each(scores, [&](float& x, int half, int column) {
      x = alter(x, column < p.keys - at.key ? rows[half][column] : 0);
    });
  }
}

/// Gives the positive factor that the scores still lack, which the exponential takes in for free.
float adjust(const AttentionProblem& p, const Position& at, bool is_altered, Panel& scores) {
  const float cap = p.scoring.softcap;
  const bool is_scaled = is_altered || !(p.scoring.scale > 0) || cap != 0;
  if (cap != 0) {
    for_each(scores, [&, slope = p.scoring.scale / cap](float& x, int, int) {
      x = cap * nvidia::quick_tanh(x * slope);
    });
  } else if (is_scaled) {
    for_each(scores, [&](float& x, int, int) { x *= p.scoring.scale; });
  }
  // The mask comes before the bias or after it.
#pragma nounroll
  for (int pass = 0; is_altered && pass < 2; ++pass) {
    if ((pass == 0) == p.scoring.fills_first) {
      if (p.mask.data)
        alter_scores(p, p.mask, at, scores,
                     [&](float x, float kept) { return kept != 0 ? x : p.scoring.filler; });
    } else if (p.bias.data) {
      alter_scores(p, p.bias, at, scores, [](float x, float bias) { return x + bias; });
    }
  }
  return is_scaled ? 1 : p.scoring.scale;
}

/// Hides the keys that the warp's queries, from `at` on, do not see by their positions.
void hide_unseen(const Scoring& scoring, const Alignment& alignment, const Position& at,
                 Panel& scores) {
  const int query = at.query + static_cast<int>(nvidia::fresh_lane() / 4);
  const std::array seen{alignment.seen_by(scoring, query, query),
                        alignment.seen_by(scoring, query + 8, query + 8)};
  for_each(scores, [&](float& x, int half, int column) {
    x = seen[half].first <= at.key + column && at.key + column < seen[half].end ? x : -infinity;
  });
}

/// A lane's share of sixteen queries' results, over the keys so far.
template <int Panels>
class RunningSoftmax {
 public:
  /// Takes in the first `keys` columns of scores, which are `Columns` at most, and gives their
  /// weights.
  template <class T, int Columns>
  void weigh(const WorkItem& item, Panel& scores, float scale, int keys, Factor& weights) {
    if (keys < Columns)
      for_each<Columns>(scores,
                        [&](float& x, int, int column) { x = column < keys ? x : -infinity; });
    std::array shifts{-infinity, -infinity};
    std::array<float, 2> decays;
    for_each<Columns>(scores,
                      [&](float x, int half, int) { shifts[half] = sycl::fmax(shifts[half], x); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = sycl::fmax(
          tops_[half],
          scale * fold_row(item, shifts[half], [](float a, float b) { return sycl::fmax(a, b); }));
      // While all scores are minus infinity, their weights are zero and later keys may count.
      shifts[half] = top == -infinity ? 0 : top;
      decays[half] = exponential(tops_[half] - shifts[half]);
      tops_[half] = top;
      totals_[half] *= decays[half];
    }
    for_each_sum([&](float& x, int half, int) { x *= decays[half]; });
    for_each<Columns>(scores, [&](float& x, int half, int) {
      x = exponential(sycl::fma(x, scale, -shifts[half]));
      totals_[half] += x;
    });
#pragma unroll
    for (int step = 0; step < panel_steps; ++step)
      weights[step] = step < Columns / 16
                          ? nvidia::narrow<T>(scores[2 * step], scores[2 * step + 1])
                          : Matrices{};
  }

  /// It must come before any keys.
  void add_sink(float score) {
    tops_ = {score, score};
    if (nvidia::fresh_lane() % 4 == 0 && score != -infinity) totals_ = {1, 1};
  }

  void normalize(const WorkItem& item, const Scoring& scoring) {
#pragma unroll
    for (float& total : totals_)
      total = fold_row(item, total, [](float a, float b) { return a + b; });
    const std::array factors{1 / totals_[0], 1 / totals_[1]};
    const std::array is_void{scoring.gives_zeros(totals_[0]), scoring.gives_zeros(totals_[1])};
    for_each_sum([&](float& x, int half, int) { x = is_void[half] ? 0 : x * factors[half]; });
  }

  std::array<Panel, Panels> sums{};

 private:
  template <class Body>
  void for_each_sum(const Body& body) {
#pragma unroll
    for (Panel& panel : sums) for_each(panel, body);
  }

  std::array<float, 2> tops_{-infinity, -infinity};
  std::array<float, 2> totals_{};
};

}  // namespace

template <class T, int Panels>
void run(const Attention<T, Panels>& kernel, const WorkItem& item) {
  constexpr int matrix_chunks = Panels * panel_chunks;
  const AttentionProblem& p = kernel.problem;
  // Under a causal mask, the last queries also have the most to do.
  std::uint32_t group = item.group_from_end();
  const int query_block = kernel.query_blocks.peel(group);
  const auto batch = static_cast<int>(group);

  const auto stage = [&](int index) { return item.local_memory + index * 2 * matrix_chunks; };
  Chunk* const queries = stage(2);
  BlockLoader<T, Panels>(p.q, batch).load(queries, query_block * block, p.queries, p.depth);

  const BlockMask block_mask = kernel.block_masks != nullptr
                                   ? kernel.block_masks[kernel.block_mask_at(
                                         batch * kernel.query_blocks.value() + query_block)]
                                   : BlockMask{~0ULL, p.bias.data || p.mask.data ? ~0ULL : 0};
  const int span_shift = BlockMask::span_shift(p.keys);
  const auto has = [&](std::uint64_t spans, int key) {
    return (spans >> (key >> span_shift) & 1) != 0;
  };
  const Alignment alignment = p.align(batch);
  const KeyRange seen = alignment.seen_by(p.scoring, query_block * block,
                                          sycl::min(query_block * block + block, p.queries) - 1);
  const BlockLoader<T, Panels> keys(p.k, batch);
  const BlockLoader<T, Panels> values(p.v, batch);
  const auto find_needed = [&](int key) {
    while (key < seen.end && !has(block_mask.needed, key)) key += block;
    return key;
  };
  const auto fetch = [&](int key, Chunk* to) {
    if (key >= seen.end) return;
    keys.load(to, key, seen.end, p.depth);
    values.load(to + matrix_chunks, key, seen.end, p.value_depth);
    Copier::end_batch();
  };

  Copier::end_batch();
  int key = find_needed(seen.first / block * block);
  fetch(key, stage(0));
  Copier::wait<0>();
  item.barrier();

  const int first_query = query_block * block + item.sub_group() * 16;
  RunningSoftmax<Panels> softmax;
  softmax.add_sink(p.sink(batch));
#pragma nounroll
  for (int current = 0; key < seen.end; current ^= 1) {
    const int next = find_needed(key + block);
    Panel scores =
        score<T, Panels>(queries, stage(current), item, [&] { fetch(next, stage(current ^ 1)); });
    Factor weights;
    if (first_query < p.queries) {
      const float scale =
          adjust(p, {batch, query_block * block, key}, has(block_mask.altered, key), scores);
      // Given the other way round, these are the keys that all of the warp's queries see.
      if (const KeyRange common = alignment.seen_by(p.scoring, first_query + 15, first_query);
          key < common.first || common.end < sycl::min(key + block, seen.end))
        hide_unseen(p.scoring, alignment, {batch, first_query, key}, scores);
      if (const int left = seen.end - key; left <= 16) {
        softmax.template weigh<T, 16>(item, scores, scale, left, weights);
      } else {
        softmax.template weigh<T, block>(item, scores, scale, left, weights);
      }
    } else {
      weights = {};
    }
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      add_values<T>(softmax.sums[panel], weights,
                    stage(current) + matrix_chunks + panel * panel_chunks, item);
    key = next;
    Copier::wait<0>();
    item.barrier();
  }

  if (first_query >= p.queries) return;
  softmax.normalize(item, p.scoring);
  visit_float(p.output.type, [&]<class Stored>(Stored) {
    store_rows(item, softmax.sums, first_query,
               Rows<Stored>{p.output.as<Stored>() + p.output_at(batch), p.output_row_stride,
                            p.queries, p.value_depth});
  });
}

namespace {
[[maybe_unused]] const bool has_attention_kernels =
    register_kernels(KernelList<Attention<Float16, 1>, Attention<Float16, 2>,
                                Attention<BFloat16, 1>, Attention<BFloat16, 2>>{});
}

}  // namespace syclone::gpu
