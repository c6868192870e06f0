#pragma once

#include <array>

#include "ops/kernels/attention.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"
#include "ops/kernels/run.hpp"

namespace syclone {

/// What `ops::CachedAttention` does to its new queries, keys and values before it attends.
struct HeadsProblem {
  enum Part : std::uint8_t { query, key, value };

  /// [batch, head, token, depth], with contiguous rows.
  struct Rows {
    Source data;
    std::array<std::int32_t, 3> strides{};
  };

  struct Row {
    Part part;
    int batch;
    int head;
    int token;
  };

  /// Where a sequence's first new token goes. It is negative, and the run fails, if they do not
  /// fit.
  [[nodiscard]] int start_of(int batch) const {
    const std::int64_t length = ends(batch);
    if (length >= 0 && length <= capacity && added <= capacity)
      return std::max(static_cast<int>(length) - tokens, 0);
    raise_flag(fault_flag, faults[0]);
    return -1;
  }

  /// A run of a row, normalised and rotated. `Width` divides the depth and the number of pairs.
  template <int Width>
  [[nodiscard]] Floats<Width> compute(const Row& row, int start, int column) const {
    const Rows& rows = from[row.part];
    const int first =
        row.batch * rows.strides[0] + row.head * rows.strides[1] + row.token * rows.strides[2];
    if (row.part == value) return load_run<Width>(rows.data, first + column);

    const float* const scale = scales[row.part];
    const float factor =
        scale != nullptr ? inverse_root<Width>(rows.data, first, epsilons[row.part]) : 1;
    const auto normalised = [&](int at) {
      Floats<Width> x = load_run<Width>(rows.data, first + at);
      if (scale == nullptr) return x;
      const Floats<Width> weights = load_run<Width>(scale + at);
      SYCLONE_UNROLL
      for (int lane = 0; lane < Width; ++lane) x[lane] *= factor * weights[lane];
      return x;
    };
    Floats<Width> x = normalised(column);
    if (column >= 2 * pairs) return x;

    const std::int64_t position =
        positions ? positions.as<std::int64_t>()[row.batch * position_stride + row.token]
                  : start + row.token;
    if (position < 0 || position >= table_rows) {
      raise_flag(fault_flag, faults[1]);
      return x;
    }
    const std::int64_t angles = position * pairs;
    if constexpr (Width > 1) {
      if (is_interleaved) return rotate_neighbours(x, angles + column / 2);
    }
    const bool is_first = is_interleaved ? column % 2 == 0 : column < pairs;
    const int gap = is_interleaved ? 1 : pairs;
    const int pair = is_interleaved ? column / 2 : is_first ? column : column - pairs;
    const Floats<Width> other = normalised(is_first ? column + gap : column - gap);
    const Floats<Width> cosine = load_run<Width>(cosines, angles + pair);
    const Floats<Width> sine = load_run<Width>(sines, angles + pair);
    const float sign = is_first ? -1 : 1;
    SYCLONE_UNROLL
    for (int lane = 0; lane < Width; ++lane)
      x[lane] = x[lane] * cosine[lane] + sign * other[lane] * sine[lane];
    return x;
  }

  template <int Width>
  void store(const Row& row, int start, int column, const Floats<Width>& x) const {
    const int place = row.part == query
                          ? (row.batch * tokens + row.token) * heads + row.head
                          : (row.batch * shared_heads + row.head) * capacity + start + row.token;
    store_run(to[row.part], place * depth + column, x);
  }

  std::array<Rows, 3> from;
  /// Dense: the queries as [batch, token, head, depth], and the caches.
  std::array<Sink, 3> to;
  AttentionProblem::PerSequence ends;
  Source positions;  ///< Null, or int64.
  std::int32_t position_stride = 0;
  Source cosines;
  Source sines;
  std::int32_t pairs = 0;
  std::int32_t table_rows = 0;
  bool is_interleaved = false;
  std::array<const float*, 2> scales{};
  std::array<float, 2> epsilons{};
  std::int32_t batch = 0;
  std::int32_t heads = 0;
  std::int32_t shared_heads = 0;
  std::int32_t tokens = 0;
  std::int32_t added = 0;  ///< `tokens`, or zero if there are no new keys.
  std::int32_t depth = 0;
  std::int32_t capacity = 0;
  std::int32_t* fault_flag = nullptr;
  std::array<std::int32_t, 2> faults{};  ///< For a length, and for a position.

 private:
  template <int Width>
  [[nodiscard]] float inverse_root(const Source& data, int first, float epsilon) const {
    Floats<Width> squares{};
    for (int column = 0; column < depth; column += Width) {
      const Floats<Width> x = load_run<Width>(data, first + column);
      SYCLONE_UNROLL
      for (int lane = 0; lane < Width; ++lane) squares[lane] += x[lane] * x[lane];
    }
    float sum = 0;
    SYCLONE_UNROLL
    for (int lane = 0; lane < Width; ++lane) sum += squares[lane];
    return 1 / square_root(sum / static_cast<float>(depth) + epsilon);
  }

  template <int Width>
  [[nodiscard]] Floats<Width> rotate_neighbours(const Floats<Width>& x, std::int64_t first) const {
    const Floats<Width / 2> cosine = load_run<Width / 2>(cosines, first);
    const Floats<Width / 2> sine = load_run<Width / 2>(sines, first);
    Floats<Width> y;
    SYCLONE_UNROLL
    for (int pair = 0; pair < Width / 2; ++pair) {
      y[2 * pair] = x[2 * pair] * cosine[pair] - x[2 * pair + 1] * sine[pair];
      y[2 * pair + 1] = x[2 * pair] * sine[pair] + x[2 * pair + 1] * cosine[pair];
    }
    return y;
  }
};

namespace portable {

/// An index is a run of one head of one token.
template <int Width>
struct PlaceHeads {
  explicit PlaceHeads(const HeadsProblem& problem)
      : problem(problem),
        runs(problem.depth / Width),
        heads(problem.heads + (problem.added > 0 ? 2 * problem.shared_heads : 0)),
        tokens(problem.tokens),
        count(static_cast<std::uint32_t>(problem.batch) * problem.tokens * heads.value() *
              runs.value()) {}

  void operator()(std::uint32_t index) const {
    const HeadsProblem& p = problem;
    const int column = runs.peel(index) * Width;
    HeadsProblem::Row row{HeadsProblem::query, 0, heads.peel(index), tokens.peel(index)};
    row.batch = static_cast<int>(index);
    if (row.head >= p.heads) {
      row.part = row.head < p.heads + p.shared_heads ? HeadsProblem::key : HeadsProblem::value;
      row.head -= p.heads + (row.part == HeadsProblem::key ? 0 : p.shared_heads);
    }
    if (const int start = p.start_of(row.batch); start >= 0)
      p.store(row, start, column, p.compute<Width>(row, start, column));
  }

  HeadsProblem problem;
  Divisor runs;
  Divisor heads;
  Divisor tokens;
  std::uint32_t count;
};

/// Zeroes a dense cache behind each sequence's end. An index is a row.
struct ClearCache {
  Sink cache;
  AttentionProblem::PerSequence ends;
  Divisor capacity;
  Divisor heads;
  std::int32_t depth = 0;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    std::uint32_t batch = index;
    const int position = capacity.peel(batch);
    heads.peel(batch);
    if (position < ends(batch)) return;
    for (int column = 0; column < depth; ++column)
      store_run(cache, std::int64_t{index} * depth + column, Floats<1>{});
  }
};

using heads_kernels = KernelList<PlaceHeads<1>, PlaceHeads<8>, ClearCache>;

}  // namespace portable
}  // namespace syclone
