// Each job has a reducer, which says what summarises some elements, how two summaries merge, and
// what to write once a line's summary is known.
#include "backends/gpu/primitives/lines.hpp"

#include <limits>

#include "backends/gpu/primitives/line.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {
namespace {

constexpr int batch = LineSchedule::batch;

template <class Job>
struct Reducer;

template <class T>
struct Reducer<job::Fold<T>> {
  using Element = T;
  using Summary = T;

  [[nodiscard]] T empty() const { return neutral_element<T>(kernel.job.fn); }
  [[nodiscard]] T merge(T a, T b) const { return fold(kernel.job.fn, a, b); }

  [[nodiscard]] T summarize(const Batch<T>& values, const Line::Round& round) const {
    T total = values[0];
#pragma unroll
    for (int k = 1; k < batch; ++k) total = merge(total, k < round.count ? values[k] : empty());
    return total;
  }

  void finish(T total) const {
    if (kernel.job.mean) total /= static_cast<T>(line.length());
    if (line.leads()) kernel.output.store(line.index(), total);
  }

  const AlongLines<job::Fold<T>>& kernel;
  const Line& line;
};

template <class T>
struct Reducer<job::FindExtreme<T>> {
  using Element = T;
  struct Summary {
    T value;
    std::int32_t step;
  };

  /// It loses every tie.
  [[nodiscard]] Summary empty() const {
    return {neutral_element<T>(kernel.job.fn), kernel.job.last ? -1 : line.length()};
  }

  [[nodiscard]] Summary merge(Summary a, Summary b) const {
    const auto beats = [&](T x, T y) {
      // NOLINTNEXTLINE(misc-redundant-expression): it tests for NaN, in integers too.
      return (kernel.job.fn == Fn::maximum ? x > y : x < y) || (x != x && y == y);
    };
    const bool wins_tie = kernel.job.last ? b.step > a.step : b.step < a.step;
    const bool takes_b = wins_tie ? !beats(a.value, b.value) : beats(b.value, a.value);
    return {takes_b ? b.value : a.value, takes_b ? b.step : a.step};
  }

  [[nodiscard]] Summary summarize(const Batch<T>& values, const Line::Round& round) const {
    Summary best{values[0], round.steps[0]};
#pragma unroll
    for (int k = 1; k < batch; ++k) best = merge(best, {values[k], round.steps[k]});
    return best;
  }

  void finish(Summary best) const {
    if (line.leads()) kernel.output.template as<std::int64_t>()[line.index()] = best.step;
  }

  const AlongLines<job::FindExtreme<T>>& kernel;
  const Line& line;
};

template <>
struct Reducer<job::Softmax> {
  using Element = float;
  struct Summary {
    float top;
    float sum;  ///< Of exp(x - top).
  };

  static constexpr float lowest = -std::numeric_limits<float>::infinity();

  /// Elements that are all hidden by a mask have a sum of zero, and not NaN.
  static float power(float x, float top) { return sycl::exp(x - (top == lowest ? 0 : top)); }

  static Summary empty() { return {lowest, 0}; }
  static Summary merge(Summary a, Summary b) {
    const float top = greater(a.top, b.top);
    return {top, a.sum * power(a.top, top) + b.sum * power(b.top, top)};
  }

  static Summary summarize(const Batch<float>& values, const Line::Round& round) {
    Summary own = empty();
#pragma unroll
    for (const float value : values) own.top = greater(own.top, value);
#pragma unroll
    for (int k = 0; k < batch; ++k) own.sum += k < round.count ? power(values[k], own.top) : 0;
    return own;
  }

  void finish(Summary whole) const {
    const bool logarithm = kernel.job.logarithm;
    const float factor = logarithm ? sycl::log(whole.sum) : 1 / whole.sum;
    line.for_each_round([&](const Line::Round& round) {
      auto values = load_batch<float>(kernel.input, round.positions);
#pragma unroll
      for (float& x : values)
        x = logarithm ? x - whole.top - factor : sycl::exp(x - whole.top) * factor;
      store_batch(kernel.output, round.positions, values, round.count);
    });
  }

  const AlongLines<job::Softmax>& kernel;
  const Line& line;
};

/// Merges moments as Chan, Golub and LeVeque do. They are of the differences from a pivot.
template <>
struct Reducer<job::LayerNorm> {
  using Element = float;
  struct Summary {
    float count;
    float mean;
    float squares;  ///< Of the differences from the mean.
  };

  static Summary empty() { return {}; }
  static Summary merge(Summary a, Summary b) {
    const float share = b.count / greater(a.count + b.count, 1.0F);
    const float distance = b.mean - a.mean;
    return {a.count + b.count, a.mean + distance * share,
            a.squares + b.squares + a.count * share * distance * distance};
  }

  [[nodiscard]] Summary summarize(const Batch<float>& values, const Line::Round& round) const {
    Summary own{static_cast<float>(round.count), 0, 0};
#pragma unroll
    for (int k = 0; k < batch; ++k) own.mean += k < round.count ? values[k] - pivot : 0;
    own.mean /= own.count;
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const float centred = k < round.count ? values[k] - pivot - own.mean : 0;
      own.squares += centred * centred;
    }
    return own;
  }

  void finish(Summary whole) const {
    const job::LayerNorm& norm = kernel.job;
    const float factor = 1 / square_root(whole.squares / whole.count + norm.epsilon);
    line.for_each_round([&](const Line::Round& round) {
      auto values = load_batch<float>(kernel.input, round.positions);
#pragma unroll
      for (float& x : values) x = (x - pivot - whole.mean) * factor;
      if (norm.scale != nullptr) {
#pragma unroll
        for (int k = 0; k < batch; ++k)
          values[k] = values[k] * norm.scale[round.steps[k]] + norm.bias[round.steps[k]];
      }
      store_batch(kernel.output, round.positions, values, round.count);
    });
  }

  [[nodiscard]] float find_pivot() const {
    const auto steps = pivot_rows(line.length());
    const auto at = [&](int index) { return line.position(to_int32(steps[index])); };
    const auto values = load_batch<float>(kernel.input, std::array{at(0), at(1), at(2)});
    return median(values[0], values[1], values[2]);
  }

  const AlongLines<job::LayerNorm>& kernel;
  const Line& line;
  float pivot = find_pivot();
};

/// A scan's summary is the total of the parts before a work-group's own.
template <class T>
struct Reducer<job::Scan<T>> {
  static constexpr bool has_wide_range = std::is_same_v<T, job::WideRange>;
  using Element = std::conditional_t<has_wide_range, float, T>;
  using Summary = T;

  static T widen(Element x) {
    if constexpr (has_wide_range) {
      int exponent = 0;
      return {sycl::frexp(x, &exponent), exponent};
    } else {
      return x;
    }
  }

  static Element narrow(T x) {
    if constexpr (has_wide_range) {
      return sycl::ldexp(x.fraction, x.exponent);
    } else {
      return x;
    }
  }

  [[nodiscard]] T empty() const { return widen(neutral_element<Element>(kernel.job.fn)); }

  [[nodiscard]] T merge(T a, T b) const {
    if constexpr (has_wide_range) {
      constexpr std::int32_t limit = 1 << 29;
      const T product = widen(a.fraction * b.fraction);
      return {product.fraction,
              std::clamp(a.exponent + b.exponent + product.exponent, -limit, limit)};
    } else {
      return kernel.job.fn == Fn::mul ? apply(Fn::mul, a, b) : apply(Fn::add, a, b);
    }
  }

  [[nodiscard]] T summarize(const Batch<Element>& values, const Line::Round& round) const {
    T total = empty();
#pragma unroll
    for (int k = 0; k < batch; ++k)
      total = k < round.count ? merge(total, widen(values[k])) : total;
    return total;
  }

  /// A round passes through local memory, so that each work-item scans adjacent elements.
  void finish(T carried, const WorkItem& item) const {
    constexpr int summaries = LineSchedule::group_size * AlongLines<job::Scan<T>>::summary_bytes;
    const auto staged = [&](int step) -> Element& {
      const int index = line.team() * line.team_size() * batch + step;
      return item.local<Element>()[summaries / sizeof(Element) + index + index / 32];
    };
    const auto merging = [&](T a, T b) { return merge(a, b); };
    line.for_each_round([&](const Line::Round& round) {
      auto values = load_batch<Element>(kernel.input, round.positions);
#pragma unroll
      for (int k = 0; k < batch; ++k) staged(line.rank() + k * line.team_size()) = values[k];
      item.barrier();
      // The stand-ins past the part's end come last, and so reach no result.
      T total = empty();
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        values[k] = staged(line.rank() * batch + k);
        total = merge(total, widen(values[k]));
      }
      total = line.merge_earlier(carried, total, merging);
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        const T next = merge(total, widen(values[k]));
        staged(line.rank() * batch + k) = narrow(kernel.job.exclusive ? total : next);
        total = next;
      }
      carried = line.broadcast(total, line.team_size() - 1);
#pragma unroll
      for (int k = 0; k < batch; ++k) values[k] = staged(line.rank() + k * line.team_size());
      store_batch(kernel.output, round.positions, values, round.count);
    });
  }

  const AlongLines<job::Scan<T>>& kernel;
  const Line& line;
};

}  // namespace

template <class Job>
void run(const AlongLines<Job>& kernel, const WorkItem& item) {
  using Summary = typename Reducer<Job>::Summary;
  static_assert(sizeof(Summary) <= AlongLines<Job>::summary_bytes);
  const Line line(kernel, item);
  const Reducer<Job> reducer{kernel, line};
  constexpr bool is_scan = requires(Summary before) { reducer.finish(before, item); };
  const bool only_summarizes = kernel.output.data == nullptr;
  const std::int32_t parts = kernel.schedule.parts;
  Summary* const of_parts = static_cast<Summary*>(kernel.summaries) + line.index() * parts;

  Summary own = reducer.empty();
  if (only_summarizes || (parts == 1 && !is_scan)) {
    line.for_each_round([&](const Line::Round& round) {
      if (round.count <= 0) return;
      const auto values = load_batch<typename Reducer<Job>::Element>(kernel.input, round.positions);
      own = reducer.merge(own, reducer.summarize(values, round));
    });
  } else {
    const std::int32_t end = is_scan ? line.part() : parts;
    for (std::int32_t part = line.rank(); part < end; part += line.team_size())
      own = reducer.merge(own, of_parts[part]);
  }
  if (parts > 1 || !is_scan)
    own = line.merge_all(own, [&](Summary a, Summary b) { return reducer.merge(a, b); });

  if (only_summarizes) {
    if (line.leads()) of_parts[line.part()] = own;
  } else if constexpr (is_scan) {
    reducer.finish(own, item);
  } else {
    reducer.finish(own);
  }
}

namespace {

template <template <class> class Job>
bool register_job() {
  return register_kernels(
      KernelList<AlongLines<Job<float>>, AlongLines<Job<double>>, AlongLines<Job<std::int64_t>>>{});
}

[[maybe_unused]] const bool has_line_kernels =
    register_job<job::Fold>() && register_job<job::FindExtreme>() && register_job<job::Scan>() &&
    register_kernels(KernelList<AlongLines<job::Scan<job::WideRange>>, AlongLines<job::Softmax>,
                                AlongLines<job::LayerNorm>>{});

}  // namespace
}  // namespace syclone::gpu
