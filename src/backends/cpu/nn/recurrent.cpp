#include "backends/cpu/nn/recurrent.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/kernels/run.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/nn/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

#include "ops/kernels/cell-inl.hpp"

constexpr int block_units = Recur::block_units;
constexpr int max_sums = 4;
constexpr int sum_stride = max_sums * block_units + 16;  // Keeps a tile's rows in different sets.

/// The `At` of cell-inl.hpp, for `count` units.
struct VectorCell : CellPlace {
  using Value = Vec;

  [[nodiscard]] HWY_INLINE Vec read(const void* array, std::int32_t index) const {
    return load(static_cast<const float*>(array) + index, count);
  }
  HWY_INLINE void write(void* array, std::int32_t index, Vec value) const {
    store(value, static_cast<float*>(array) + index, count);
  }
  [[nodiscard]] HWY_INLINE Vec read_wide(const void* array, std::int32_t index) const {
    return read(array, index);
  }
  HWY_INLINE void write_wide(void* array, std::int32_t index, Vec value) const {
    write(array, index, value);
  }

  static HWY_INLINE Vec number(float value) { return splat(value); }
  [[nodiscard]] HWY_INLINE Vec clip(Vec x) const {
    return clamp(x, splat(-p.rule.clip), splat(p.rule.clip));
  }
  [[nodiscard]] HWY_INLINE Vec unless_clipped(Vec x, Vec value) const {
    return hn::IfThenZeroElse(hn::Gt(hn::Abs(x), splat(p.rule.clip)), value);
  }
  [[nodiscard]] HWY_INLINE Vec function(int index, Vec x) const {
    switch (p.rule.functions[index].kind) {
      case GateFunction::Kind::sigmoid: return sigmoid(x);
      case GateFunction::Kind::tanh: return tanh(x);
      default: return clamp(x, splat(0), splat(infinity));
    }
  }
  [[nodiscard]] HWY_INLINE Vec slope(int index, Vec x, Vec y) const {
    switch (p.rule.functions[index].kind) {
      case GateFunction::Kind::sigmoid: return hn::NegMulAdd(y, y, y);
      case GateFunction::Kind::tanh: return hn::NegMulAdd(y, y, splat(1));
      default: return hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1));
    }
  }

  template <int Count>
  [[nodiscard]] HWY_INLINE std::array<Vec, Count> sums() const {
    std::array<Vec, Count> values;
    for (std::int64_t sum = 0; sum < Count; ++sum)
      values[sum] = load(first_sum + sum * block_units);
    return values;
  }
  static HWY_INLINE Vec recall(int /*slot*/, const auto& load) { return load(); }
  static HWY_INLINE void keep(int /*slot*/, Vec /*value*/) {}
  static HWY_INLINE void pass(const auto& /*values*/) {}

  const float* first_sum;
  std::int64_t count;
};

/// One row by a whole block of units, whose sums hide each other's latency.
void multiply_row(const float* row, const float* panels, std::int64_t depth, float* to) {
  Registers<block_units / panel, tile_vectors> sums;
  sums.fill(0);
  for (std::int64_t k = 0; k < depth; ++k, panels += panel) {
    const Vec factor = splat(row[k]);
    sums.for_each([&](Vec& sum, int index, int lane) SYCLONE_INLINE_LAMBDA {
      accumulate(sum, factor, hn::Load(tag, panels + index * depth * panel + lane));
    });
  }
  sums.store_to(to, panel);
}

void multiply_block(const Recur& kernel, const Share& rows, const float* panels, int columns,
                    const float* next, float* to) {
  constexpr int max_depth = 512;
  const float* left = kernel.left + std::int64_t{rows.first} * kernel.left_stride;
  if (rows.size == 1 && columns == block_units) return multiply_row(left, panels, kernel.depth, to);
  for (int k = 0; k < kernel.depth; k += max_depth) {
    Strips strips{.segment_depth = std::min(max_depth, kernel.depth - k),
                  .b = panels + std::int64_t{k} * panel,
                  .panel_stride = std::int64_t{kernel.depth} * panel,
                  .c = to,
                  .c_stride = sum_stride,
                  .accumulates = k > 0};
    strips.prefetch(
        k + max_depth < kernel.depth ? strips.b + std::int64_t{max_depth} * panel : next,
        rows.size);
    multiply_rows(strips, left + k, kernel.left_stride, rows.size, round_up(columns, lanes));
  }
}

/// Every other step, a thread takes its tasks from the far end. It then begins with the weights
/// that it used last, which helps when they overflow its cache.
std::int64_t mirror_in_share(std::int64_t task, std::int64_t tasks, std::int64_t threads) {
  const std::int64_t owner = task * threads / tasks;
  return ceil_div(tasks * owner, threads) + ceil_div(tasks * (owner + 1), threads) - 1 - task;
}

HWY_FLATTEN void run_cells(const Recur& kernel, const Share& rows, int first_unit, int columns,
                           const float* sums) {
  const CellProblem p = kernel.problem;  // Stores cannot alias a copy.
  const Moment moment(p, kernel.step, is_backward(kernel.phase));
  for (int row = 0; row < rows.size; ++row, sums += sum_stride) {
    for (int column = 0; column < columns; column += lanes) {
      VectorCell at{
          {p, moment, rows.first + row, first_unit + column}, sums + column, columns - column};
      run_phase<false>(kernel.phase, at);
    }
  }
}

void run_recur(const Recur& kernel, std::int64_t given) {
  const bool is_odd = kernel.step % 2 != 0;
  const std::int64_t task = is_odd ? mirror_in_share(given, kernel.tasks(), kernel.threads) : given;
  const Share rows(task % kernel.row_blocks(), kernel.row_blocks(), kernel.problem.batch, 1);
  const auto first_unit = static_cast<int>(task / kernel.row_blocks()) * block_units;
  const int columns = std::min(block_units, kernel.units - first_unit);
  float* const sums =
      scratch<std::array<float, std::size_t{Recur::max_block_rows} * sum_stride>>()->data();

  const int count = count_sums(kernel.phase);
  const auto sum_at = [&](int turn) { return is_odd ? count - 1 - turn : turn; };
  const auto panels = [&](int unit, std::int64_t sum) {
    return kernel.weights + (sum * round_up(kernel.units, panel) + unit) * kernel.depth;
  };
  const int next_unit = std::clamp(first_unit + (is_odd ? -block_units : block_units), 0,
                                   (kernel.unit_blocks() - 1) * block_units);
  for (int turn = 0; turn < count; ++turn) {
    multiply_block(
        kernel, rows, panels(first_unit, sum_at(turn)), columns,
        turn + 1 < count ? panels(first_unit, sum_at(turn + 1)) : panels(next_unit, sum_at(0)),
        sums + std::int64_t{sum_at(turn)} * block_units);
  }
  run_cells(kernel, rows, first_unit, columns, sums);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_recur);

void Recur::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_recur)(*this, task); }

}  // namespace syclone::cpu
#endif
