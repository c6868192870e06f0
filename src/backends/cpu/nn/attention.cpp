#include "backends/cpu/nn/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/nn/attention-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int block_keys = 256;
constexpr int strip_rows = 2 * tile_rows;
constexpr int score_stride = block_keys + 16;
static_assert(Attention::max_streamed_rows <= strip_rows);

struct Workspace {
  std::array<float, std::size_t{strip_rows} * score_stride> scores;
  std::array<float, Attention::max_task_rows> tops;
  std::array<float, Attention::max_task_rows> totals;
  std::array<float,
             std::size_t{2 * block_keys + 2 * Attention::max_task_rows} * Attention::max_depth>
      rest;
};

/// Lane `i` of the result is the sum of `vector(first + i)`, for `Count` of them.
template <int Count, class Vector>
HWY_INLINE Vec sum_each(const Vector& vector, int first = 0) {
  if constexpr (Count == 1) {
    return vector(first);
  } else {
    const Vec low = sum_each<Count / 2>(vector, first);
    const Vec high = sum_each<Count / 2>(vector, first + Count / 2);
    return hn::Add(hn::ConcatEven(tag, high, low), hn::ConcatOdd(tag, high, low));
  }
}

/// The products of q with a vector of keys. The last of `count` keys stands in for those that lack.
HWY_INLINE Vec score_keys(const float* q, Matrix k, int count, int depth) {
  Registers<lanes / 4, 4> sums;
  sums.fill(0);
  for_each_vector(depth, [&](std::int64_t index, std::int64_t filled) SYCLONE_INLINE_LAMBDA {
    const Vec part = load(q + index, filled);
    const float* row = k.data + index;
    sums.for_each([&](Vec& sum, int quad, int lane) SYCLONE_INLINE_LAMBDA {
      sum = hn::MulAdd(part, load(row, filled), sum);
      if (quad * 4 + lane / lanes + 1 < count) row = opaque(row + k.row_stride);
    });
  });
  return sum_each<lanes>([&](int key)
                             SYCLONE_INLINE_LAMBDA { return sums.values[key / 4][key % 4]; });
}

/// sums += weights v, for values as they lie. It prefetches as many rows from `next` on.
template <int Rows>
void add_values(const float* weights, Matrix v, int keys, int depth, float* sums,
                std::int64_t pitch, Matrix next) {
  for (int column = 0; column < depth; column += panel) {
    const auto add = [&](int count) SYCLONE_INLINE_LAMBDA {
      Registers<Rows, tile_vectors> tile;
      tile.for_each_at(sums + column, pitch,
                       [](Vec& sum, const float* from) SYCLONE_INLINE_LAMBDA { sum = load(from); });
      for (std::int64_t key = 0; key < keys; ++key) {
        prefetch(next.data + key * next.row_stride + column, panel);
        tile.for_each([&](Vec& sum, int row, int lane) SYCLONE_INLINE_LAMBDA {
          sum = hn::MulAdd(
              splat(weights[std::int64_t{row} * score_stride + key]),
              load(v.data + key * v.row_stride + column + lane, std::max(count - lane, 0)), sum);
        });
      }
      tile.store_to(sums + column, pitch);
    };
    depth - column >= panel ? add(panel) : add(depth - column);
  }
}

/// The rows of one task, and their running softmax.
class Rows {
 public:
  Rows(const AttentionProblem& problem, std::uint32_t first_batch, const Share& share,
       bool has_sinks)
      : p_(problem),
        first_batch_(first_batch),
        share_(share),
        alignment_(problem.align(first_batch)),
        memory_(*scratch<Workspace>()),
        pitch_(round_up(problem.value_depth, panel)),
        sums_(memory_.rest.data()),
        keys_(sums_ + share.size * pitch_),
        values_(keys_ + std::int64_t{block_keys} * problem.depth),
        q_{row_of(p_.q, first_batch, share.first), p_.q.row_stride} {
    std::fill_n(sums_, share.size * pitch_, 0.0F);
    for (int row = 0; row < share.size; ++row) {
      memory_.tops[row] = has_sinks ? p_.sink(batch_of(row)) : -infinity;
      memory_.totals[row] = memory_.tops[row] == -infinity ? 0 : 1;
    }
    if (p_.sharing == 1) return;
    float* const gathered = values_ + block_keys * pitch_;
    for (int row = 0; row < share.size; ++row)
      std::copy_n(row_of(p_.q, batch_of(row), query_of(row)), p_.depth,
                  gathered + std::int64_t{row} * p_.depth);
    q_ = {gathered, p_.depth};
  }

  /// The keys that any of so many rows sees.
  [[nodiscard]] KeyRange seen_by(int first, int count) const {
    return alignment_.seen_by(p_.scoring, query_of(first), query_of(first + count - 1));
  }

  void attend(int first_key, int keys) {
    const Matrix k{row_of(p_.k, first_batch_, first_key), p_.k.row_stride};
    const Matrix v{row_of(p_.v, first_batch_, first_key), p_.v.row_stride};
    if (share_.size <= Attention::max_streamed_rows) return attend_in_place(k, v, first_key, keys);
    for (std::int64_t key = 0; key < keys; key += panel)
      pack_panel(k.data + key * k.row_stride, 1, k.row_stride, p_.depth,
                 std::min(panel, keys - static_cast<int>(key)), keys_ + key * p_.depth);
    for (int column = 0; column < p_.value_depth; column += panel)
      pack_panel(v.data + column, v.row_stride, 1, keys, std::min(panel, p_.value_depth - column),
                 values_ + std::int64_t{column} * keys);

    const int strips = ceil_div(share_.size, strip_rows);
    for (int strip = 0; strip < strips; ++strip) {
      const Share rows(strip, strips, share_.size, 1);
      const KeyRange seen = seen_by(rows.first, rows.size);
      const int count = std::min(keys, seen.end - first_key);
      if (count <= 0 || seen.first >= first_key + keys) continue;
      Strips scoring{.segment_depth = p_.depth,
                     .b = keys_,
                     .panel_stride = std::int64_t{p_.depth} * panel,
                     .c = memory_.scores.data(),
                     .c_stride = score_stride};
      multiply_rows(scoring, q_.data + rows.first * q_.row_stride, q_.row_stride, rows.size,
                    round_up(count, lanes));
      weigh(rows.first, rows.size, first_key, count);
      Strips summing{.segment_depth = count,
                     .b = values_,
                     .panel_stride = std::int64_t{keys} * panel,
                     .c = sums_ + rows.first * pitch_,
                     .c_stride = pitch_,
                     .accumulates = true};
      multiply_rows(summing, memory_.scores.data(), score_stride, rows.size,
                    round_up(p_.value_depth, lanes));
    }
  }

  void store_results() const {
    for (int row = 0; row < share_.size; ++row) {
      float* to = p_.output.as<float>() + p_.output_at(batch_of(row)) +
                  std::int64_t{query_of(row)} * p_.output_row_stride;
      const bool is_void = p_.scoring.gives_zeros(memory_.totals[row]);
      const Vec factor = splat(1 / memory_.totals[row]);
      for_each_vector(p_.value_depth, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        store(is_void ? splat(0) : hn::Mul(load(sums_ + row * pitch_ + index), factor), to + index,
              count);
      });
    }
  }

  void store_parts(const AttentionSplits& splits, int split) const {
    for (int row = 0; row < share_.size; ++row) {
      float* const part =
          splits.part(std::int64_t{batch_of(row)} * p_.queries + query_of(row), split);
      std::copy_n(sums_ + row * pitch_, p_.value_depth, part);
      part[p_.value_depth] = memory_.tops[row];
      part[p_.value_depth + 1] = memory_.totals[row];
    }
  }

 private:
  [[nodiscard]] std::uint32_t batch_of(int row) const {
    return p_.sharing == 1 ? first_batch_ : first_batch_ + (share_.first + row) % p_.sharing;
  }
  [[nodiscard]] int query_of(int row) const {
    return p_.sharing == 1 ? share_.first + row : (share_.first + row) / p_.sharing;
  }

  /// Each of the two passes prefetches for the next.
  void attend_in_place(Matrix k, Matrix v, int first_key, int keys) {
    float* const scores = memory_.scores.data();
    for (std::int64_t key = 0; key < keys; key += lanes) {
      const Matrix some{k.data + key * k.row_stride, k.row_stride};
      const int count = std::min(keys - static_cast<int>(key), lanes);
      for (std::int64_t ahead = key; ahead < key + count; ++ahead) {
        for (int column = 0; column < p_.value_depth; column += panel)
          prefetch(v.data + ahead * v.row_stride + column, panel);
      }
      for (std::int64_t row = 0; row < share_.size; ++row) {
        const float* const q = q_.data + row * q_.row_stride;
        store(count == lanes ? score_keys(q, some, lanes, p_.depth)
                             : score_keys(q, some, count, p_.depth),
              scores + row * score_stride + key);
      }
    }
    weigh(0, share_.size, first_key, keys);
    constexpr std::array kernels{add_values<1>, add_values<2>, add_values<3>, add_values<4>};
    for (std::int64_t row = 0; row < share_.size; row += kernels.size()) {
      kernels[std::min<std::size_t>(share_.size - row, kernels.size()) - 1](
          scores + row * score_stride, v, keys, p_.value_depth, sums_ + row * pitch_, pitch_,
          {k.data + keys * k.row_stride, k.row_stride});
    }
  }

  /// Makes the scores of a row final, and gives the greatest.
  float adjust(int row, int first_key, int keys, float* scores) const {
    Scoring scoring = p_.scoring;
    if (scoring.softcap != 0) {
      const Vec slope = splat(std::exchange(scoring.scale, scoring.softcap) / scoring.softcap);
      for (int index = 0; index < keys; index += lanes) {
        const Vec x = hn::Mul(load(scores + index), slope);
        store(apply<Fn::tanh>(x, x), scores + index);
      }
    }
    const auto part_of = [&](const AttentionProblem::Matrices& matrices) {
      return matrices.data ? row_of(matrices, batch_of(row), query_of(row)) + first_key : nullptr;
    };
    const KeyRange seen = seen_by(row, 1);
    const int end = std::clamp(seen.end - first_key, 0, keys);
    const int first = std::clamp(seen.first - first_key, 0, end);
    const auto shifted = [&](const float* part) {
      return part != nullptr ? part + first : nullptr;
    };
    const float top = adjust_row(scoring, shifted(part_of(p_.bias)), shifted(part_of(p_.mask)),
                                 scores + first, end - first);
    if (first > 0 || end < keys) {
      std::fill_n(scores, first, -infinity);
      std::fill(scores + end, scores + round_up(keys, lanes), -infinity);
    }
    return top;
  }

  /// Turns the scores of some rows into weights relative to each row's maximum so far.
  void weigh(int first_row, int rows, int first_key, int keys) {
    // Maxima first, so that no row's powers wait for its reduction.
    std::array<float, strip_rows> tops;
    for (int row = 0; row < rows; ++row)
      tops[row] = adjust(first_row + row, first_key, keys,
                         &memory_.scores[std::int64_t{row} * score_stride]);
    for (int row = 0; row < rows; ++row) {
      float& top = memory_.tops[first_row + row];
      float& total = memory_.totals[first_row + row];
      if (tops[row] > top && top != -infinity) {
        const float decay = std::exp(top - tops[row]);
        total *= decay;
        float* const sums = sums_ + (first_row + row) * pitch_;
        for (int index = 0; index < p_.value_depth; index += lanes)
          store(hn::Mul(load(sums + index), splat(decay)), sums + index);
      }
      top = std::max(top, tops[row]);
      // While all scores are minus infinity, their weights are zero and later keys may count.
      const Vec shift = splat(top == -infinity ? 0 : top);
      float* const scores = &memory_.scores[std::int64_t{row} * score_stride];
      Vec sum = splat(0);
      HWY_UNROLL(2)
      for (int index = 0; index < keys; index += lanes) {
        const Vec weight = quick_exp(hn::Sub(load(scores + index), shift));
        store(weight, scores + index);
        sum = hn::Add(sum, weight);
      }
      total += hn::ReduceSum(tag, sum);
    }
  }

  const AttentionProblem& p_;
  std::uint32_t first_batch_;
  Share share_;
  Alignment alignment_;
  Workspace& memory_;
  std::int64_t pitch_;
  float* sums_;
  float* keys_;
  float* values_;
  Matrix q_;
};

void run_attention(const Attention& kernel, std::int64_t task) {
  const AttentionProblem& p = kernel.problem;
  const auto split = static_cast<int>(task % kernel.splits.count);
  task /= kernel.splits.count;
  const Share share(task % kernel.row_blocks, kernel.row_blocks, kernel.rows(), 1);
  Rows rows(p, static_cast<std::uint32_t>(task / kernel.row_blocks * p.sharing), share, split == 0);
  const KeyRange keys = kernel.splits.share(rows.seen_by(0, share.size), split, lanes);
  const int step = share.size <= Attention::max_streamed_rows ? block_keys / 4 : block_keys;
  for (int key = keys.first; key < keys.end; key += step)
    rows.attend(key, std::min(step, keys.end - key));
  kernel.splits.count == 1 ? rows.store_results() : rows.store_parts(kernel.splits, split);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_attention);

void Attention::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_attention)(*this, task); }

}  // namespace syclone::cpu
#endif
