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
constexpr int strip_queries = 2 * tile_rows;
constexpr int score_stride = block_keys + 16;

/// With fewer queries, packing the keys and values would cost more than it saves.
constexpr int packed_queries = 4;

struct Workspace {
  std::array<float, std::size_t{strip_queries} * score_stride> scores;
  std::array<float, Attention::max_task_queries> tops;
  std::array<float, Attention::max_task_queries> totals;
  std::array<float,
             std::size_t{2 * block_keys + Attention::max_task_queries} * Attention::max_depth>
      rest;
};

/// The queries of one task, and their running softmax.
class Queries {
 public:
  Queries(const AttentionProblem& problem, std::uint32_t batch, const Share& share)
      : p_(problem),
        batch_(batch),
        share_(share),
        memory_(*scratch<Workspace>()),
        pitch_(round_up(problem.value_depth, panel)),
        sums_(memory_.rest.data()),
        keys_(sums_ + share.size * pitch_),
        values_(keys_ + std::int64_t{block_keys} * problem.depth) {
    std::fill_n(memory_.tops.begin(), share.size, -infinity);
  }

  void attend(int first_key, int keys) {
    const float* k = row_of(p_.k, batch_, first_key);
    const float* v = row_of(p_.v, batch_, first_key);
    if (share_.size < packed_queries) return attend_in_place(k, v, first_key, keys);
    for (std::int64_t key = 0; key < keys; key += panel) {
      pack_panel(k + key * p_.k.row_stride, 1, p_.k.row_stride, p_.depth,
                 std::min(panel, keys - static_cast<int>(key)), keys_ + key * p_.depth);
    }
    for (int column = 0; column < p_.value_depth; column += panel) {
      pack_panel(v + column, p_.v.row_stride, 1, keys, std::min(panel, p_.value_depth - column),
                 values_ + std::int64_t{column} * keys);
    }
    const int strips = ceil_div(share_.size, strip_queries);
    for (int strip = 0; strip < strips; ++strip) {
      const Share rows(strip, strips, share_.size, 1);
      Strips scoring{.segment_depth = p_.depth,
                     .b = keys_,
                     .panel_stride = std::int64_t{p_.depth} * panel,
                     .c = memory_.scores.data(),
                     .c_stride = score_stride};
      multiply_rows(scoring, row_of(p_.q, batch_, share_.first + rows.first), p_.q.row_stride,
                    rows.size, round_up(keys, lanes));
      weigh(rows.first, rows.size, first_key, keys);
      Strips summing{.segment_depth = keys,
                     .b = values_,
                     .panel_stride = std::int64_t{keys} * panel,
                     .c = sums_ + rows.first * pitch_,
                     .c_stride = pitch_,
                     .accumulates = first_key > 0};
      multiply_rows(summing, memory_.scores.data(), score_stride, rows.size,
                    round_up(p_.value_depth, lanes));
    }
  }

  void store_results() const {
    for (std::int64_t row = 0; row < share_.size; ++row) {
      float* to = p_.output.as<float>() + p_.output_at(batch_) +
                  (share_.first + row) * p_.output_row_stride;
      const bool is_void = p_.scoring.gives_zeros(memory_.totals[row]);
      const Vec factor = splat(1 / memory_.totals[row]);
      for_each_vector(p_.value_depth, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
        store(is_void ? splat(0) : hn::Mul(load(sums_ + row * pitch_ + index), factor), to + index,
              count);
      });
    }
  }

 private:
  void attend_in_place(const float* k, const float* v, int first_key, int keys) {
    float* const weights = memory_.scores.data();
    for (int row = 0; row < share_.size; ++row) {
      dot_rows<1>({row_of(p_.q, batch_, share_.first + row), 0}, {k, p_.k.row_stride}, keys,
                  p_.depth, weights, 0);
      weigh(row, 1, first_key, keys);
      float* const sums = sums_ + row * pitch_;
      if (first_key == 0) std::fill_n(sums, pitch_, 0.0F);
      for (std::int64_t key = 0; key < keys; ++key) {
        const Vec weight = splat(weights[key]);
        const float* const values = v + key * p_.v.row_stride;
        for_each_vector(p_.value_depth, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
          store(hn::MulAdd(weight, load(values + index, count), load(sums + index)), sums + index);
        });
      }
    }
  }

  /// Turns the scores of some rows into weights relative to each row's maximum so far.
  void weigh(int first_row, int rows, int first_key, int keys) {
    // Maxima first, so that no row's powers wait for its reduction.
    std::array<float, strip_queries> tops;
    for (int row = 0; row < rows; ++row) {
      const float* bias = row_of(p_.bias, batch_, share_.first + first_row + row);
      const float* mask = row_of(p_.mask, batch_, share_.first + first_row + row);
      tops[row] = adjust_row(p_.scoring, bias != nullptr ? bias + first_key : nullptr,
                             mask != nullptr ? mask + first_key : nullptr,
                             &memory_.scores[std::int64_t{row} * score_stride], keys);
    }
    for (int row = 0; row < rows; ++row) {
      float& top = memory_.tops[first_row + row];
      float& total = memory_.totals[first_row + row];
      if (first_key == 0) {
        total = 0;
      } else if (tops[row] > top) {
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
        const Vec weight = exp_of_negative(hn::Sub(load(scores + index), shift));
        store(weight, scores + index);
        sum = hn::Add(sum, weight);
      }
      total += hn::ReduceSum(tag, sum);
    }
  }

  const AttentionProblem& p_;
  std::uint32_t batch_;
  Share share_;
  Workspace& memory_;
  std::int64_t pitch_;
  float* sums_;
  float* keys_;
  float* values_;
};

void run_attention(const Attention& kernel, std::int64_t task) {
  const AttentionProblem& p = kernel.problem;
  Queries queries(p, static_cast<std::uint32_t>(task / kernel.query_blocks),
                  Share(task % kernel.query_blocks, kernel.query_blocks, p.queries, 1));
  for (int key = 0; key < p.keys; key += block_keys)
    queries.attend(key, std::min(block_keys, p.keys - key));
  queries.store_results();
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
