#include <algorithm>
#include <cstdint>
#include <utility>

#include "backends/cpu/nn/attention.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/attention_gradient.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/nn/attention-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Takes one head after another through a task's memory.
class Head {
 public:
  Head(const AttentionGradient& kernel, float* memory)
      : kernel_(kernel), p_(kernel.problem), pitch_(kernel.pitch()) {
    std::ranges::transform(kernel.sizes(), parts_.begin(),
                           [&](std::int64_t size) { return std::exchange(memory, memory + size); });
  }

  void run(std::uint32_t batch) {
    const auto [keys_across, values_across, keys_down, weights, slopes, turned, panels] = parts_;
    const float* k = row_of(p_.k, batch, 0);
    pack_block(k, 1, p_.k.row_stride, p_.depth, p_.keys, keys_across);
    pack_block(row_of(p_.v, batch, 0), 1, p_.v.row_stride, p_.value_depth, p_.keys, values_across);
    pack_block(k, p_.k.row_stride, 1, p_.keys, p_.depth, keys_down);

    // A head's rows are short and lie far apart, so the hardware does not see the next one's
    // coming.
    const auto next = [&](const AttentionProblem::Matrices& matrices, int columns) {
      return std::pair{
          Matrix{row_of(matrices, std::min<std::uint32_t>(batch + 1, p_.batches - 1), 0),
                 matrices.row_stride},
          columns};
    };
    const auto& [of_q, of_k, of_v] = kernel_.results;
    const std::array ahead{next(p_.q, p_.depth),       next(p_.k, p_.depth),
                           next(p_.v, p_.value_depth), next(kernel_.seed, p_.value_depth),
                           next(of_q, p_.depth),       next(of_k, p_.depth),
                           next(of_v, p_.value_depth)};

    const int blocks = ceil_div(p_.queries, AttentionGradient::block_queries);
    for (int block = 0; block < blocks; ++block) {
      const Share rows(block, blocks, p_.queries, 1);
      const Matrix q{row_of(p_.q, batch, rows.first), p_.q.row_stride};
      const Matrix seed{row_of(kernel_.seed, batch, rows.first), kernel_.seed.row_stride};
      const int padded_keys = round_up(p_.keys, lanes);
      multiply(q, keys_across, {rows.size, padded_keys, p_.depth}, weights, pitch_, false);
      multiply(seed, values_across, {rows.size, padded_keys, p_.value_depth}, slopes, pitch_,
               false);
      for (std::int64_t row = 0; row < rows.size; ++row) {
        for (const auto& [matrix, columns] : ahead) {
          if (rows.first + row < std::min(p_.queries, p_.keys))
            prefetch(matrix.data + (rows.first + row) * matrix.row_stride, columns);
        }
        differentiate_row(batch, rows.first + row, weights + row * pitch_, slopes + row * pitch_);
      }

      multiply({slopes, pitch_}, keys_down, {rows.size, p_.depth, p_.keys},
               place(of_q, batch, rows.first), of_q.row_stride, false);
      const auto add_outer = [&](const float* scores, const Matrix& right, int depth,
                                 const AttentionProblem::Matrices& result) HWY_ATTR {
        constexpr int stride = AttentionGradient::turned_stride;
        transpose_block(scores, pitch_, rows.size, p_.keys, parts_[5], stride);
        pack_block(right.data, right.row_stride, 1, rows.size, depth, parts_[6]);
        multiply({parts_[5], stride}, parts_[6], {p_.keys, depth, rows.size},
                 place(result, batch, 0), result.row_stride, block > 0);
      };
      add_outer(slopes, q, p_.depth, of_k);
      add_outer(weights, seed, p_.value_depth, of_v);
    }
  }

 private:
  struct Size {
    int rows;
    int columns;
    int depth;
  };

  static float* place(const AttentionProblem::Matrices& result, std::uint32_t batch, int row) {
    return const_cast<float*>(row_of(result, batch, row));
  }

  static void multiply(const Matrix& left, const float* panels, const Size& size, float* to,
                       std::int64_t to_stride, bool accumulates) {
    Strips strips{.segment_depth = size.depth,
                  .b = panels,
                  .panel_stride = std::int64_t{size.depth} * panel,
                  .c = to,
                  .c_stride = to_stride,
                  .accumulates = accumulates};
    multiply_rows(strips, left.data, left.row_stride, size.rows, size.columns);
  }

  /// Turns products into weights, and the gradients of the weights into those of the products.
  void differentiate_row(std::uint32_t batch, std::int64_t query, float* weights,
                         float* slopes) const {
    const float* mask = row_of(p_.mask, batch, query);
    const float top = adjust_row(p_.scoring, row_of(p_.bias, batch, query), mask, weights, p_.keys);
    const Vec shift = splat(top == -infinity ? 0 : top);
    Vec totals = splat(0);
    Vec dots = splat(0);
    for (int index = 0; index < p_.keys; index += lanes) {
      const Vec power = quick_exp(hn::Sub(load(weights + index), shift));
      store(power, weights + index);
      totals = hn::Add(totals, power);
      dots = hn::MulAdd(power, load(slopes + index), dots);
    }
    const float total = hn::ReduceSum(tag, totals);
    if (p_.scoring.gives_zeros(total)) {
      std::fill_n(weights, p_.keys, 0.0F);
      std::fill_n(slopes, p_.keys, 0.0F);
      return;
    }
    const Vec factor = splat(1 / total);
    const Vec mean = splat(hn::ReduceSum(tag, dots) / total);
    for_each_vector(p_.keys, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
      const Vec weight = hn::Mul(load(weights + index), factor);
      Vec slope = hn::Sub(load(slopes + index), mean) * weight * splat(p_.scoring.scale);
      if (mask != nullptr) slope = apply<Fn::when>(load(mask + index, count), slope);
      store(weight, weights + index);
      store(slope, slopes + index);
    });
  }

  const AttentionGradient& kernel_;
  const AttentionProblem& p_;
  std::int64_t pitch_;
  std::array<float*, AttentionGradient::parts> parts_{};
};

void run_attention_gradient(const AttentionGradient& kernel, std::int64_t task) {
  Head head(kernel, kernel.memory + task * kernel.task_floats());
  const Share heads(task, kernel.tasks(), kernel.problem.batches, 1);
  for (int batch = heads.first; batch < heads.first + heads.size; ++batch) head.run(batch);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_attention_gradient);

void AttentionGradient::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_attention_gradient)(*this, task);
}

}  // namespace syclone::cpu
#endif
