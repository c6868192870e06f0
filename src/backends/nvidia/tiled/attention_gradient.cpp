// The gradient of attention on tensor cores. Scores are made again block by block, and never
// stored.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/attention.hpp"
#include "backends/nvidia/tiled/attention_block.hpp"

namespace syclone::gpu {
namespace {

using namespace attention;

/// The scores of a work-group's own rows against one block of the others, and the gradients of
/// their weights. Rows are queries, or keys if `ByKey`.
template <class T, int Panels, bool ByKey>
class Blocks {
 public:
  using Kernel = AttentionGradient<T, Panels, ByKey>;
  static constexpr int matrix_chunks = Panels * panel_chunks;

  /// The blocks of one head run together, as they read the same rows. Where positions hide keys,
  /// those with the most work come first instead.
  Blocks(const Kernel& kernel, const WorkItem& item)
      : kernel_(kernel), p_(kernel.problem.forward), item_(item) {
    std::uint32_t index = item.group();
    if (p_.scoring.is_causal) {
      owner_ = kernel.owners.peel(index);
      if (!ByKey) index = kernel.blocks() - 1 - index;
    } else {
      owner_ = static_cast<int>(index / kernel.blocks());
      index %= kernel.blocks();
    }
    first_row_ = static_cast<int>(index) * block;
    alignment_ = p_.align(first_batch());
    fetch<ByKey>(first_batch(), first_row_, stage(2));
  }

  /// Calls `body(scores, slopes, others, summaries, mask)` for each block that has any weight,
  /// whose two matrices are at `others`. `mask()` zeroes the slopes of the scores that were filled
  /// in. The score of a key that is out of range is minus infinity.
  template <class Body>
  void sweep(const Body& body) const {
    const KeyRange range = columns();
    const int end_batch = range.first < range.end ? first_batch() + kernel_.heads : 0;
    if (end_batch > 0) fetch_others(first_batch(), range.first, 0);
    int current = 0;
#pragma nounroll
    for (int batch = first_batch(), first = range.first; batch < end_batch; current ^= 1) {
      const bool is_last = first + block >= range.end;
      const int next_batch = is_last ? batch + 1 : batch;
      const int next = is_last ? range.first : first + block;
      Copier::wait<0>();
      item_.barrier();
      Panel slopes{};  // Until they are computed, it holds the bias.
      Panel scores = score<T, Panels>(stage(2), stage(current), item_, [&] {
        if (next_batch < end_batch) fetch_others(next_batch, next, current ^ 1);
        if (p_.bias.data)
          alter(p_.bias, batch, first, slopes, [](float, float bias) { return bias; });
      });
      adjust(batch, first, scores, slopes);
      slopes =
          score<T, Panels>(stage(2) + matrix_chunks, stage(current) + matrix_chunks, item_, [] {});
      body(scores, slopes, stage(current), summaries(current),
           [&] { mask_slopes(batch, first, slopes); });
      batch = next_batch;
      first = next;
    }
    Copier::wait<0>();
    item_.barrier();
  }

  /// sums += values others.
  void add(std::array<Panel, Panels>& sums, const Panel& values, const Chunk* others) const {
    Factor factor;
#pragma unroll
    for (int step = 0; step < panel_steps; ++step)
      factor[step] = nvidia::narrow<T>(values[2 * step], values[2 * step + 1]);
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel)
      add_values<T>(sums[panel], factor, others + panel * panel_chunks, item_);
  }

  void store(const std::array<Panel, Panels>& sums, const AttentionProblem::Matrices& result,
             int columns) const {
    store_rows(item_, sums, first_row_ + item_.sub_group() * 16,
               Rows<T>{const_cast<T*>(result.data.as<T>()) + result.batch_at(owner_),
                       result.row_stride, ByKey ? p_.keys : p_.queries, columns});
    sycl::group_barrier(item_.item.get_sub_group());
  }

  [[nodiscard]] int first_batch() const { return owner_ * kernel_.heads; }
  [[nodiscard]] int row(int half) const {
    return first_row_ + item_.sub_group() * 16 + half * 8 + item_.lane() / 4;
  }

 private:
  [[nodiscard]] Chunk* stage(int index) const {
    return item_.local_memory + index * 2 * matrix_chunks;
  }
  [[nodiscard]] RowSummary* summaries(int index) const {
    return reinterpret_cast<RowSummary*>(stage(3)) + index * block;
  }

  /// The others that any of its rows meets.
  [[nodiscard]] KeyRange columns() const {
    const Scoring& scoring = p_.scoring;
    if (!ByKey) return alignment_.seen_by(scoring, first_row_, first_row_ + block - 1);
    const int own = first_row_ - alignment_.start;
    if (first_row_ >= alignment_.keys) return {0, 0};
    return {scoring.is_causal ? sycl::max(own, 0) : 0,
            scoring.window < 0
                ? p_.queries
                : static_cast<int>(std::clamp<std::int64_t>(
                      std::int64_t{own} + block - 1 + scoring.window, 0, p_.queries))};
  }

  template <bool OfKeys>
  void fetch(int batch, int first, Chunk* to) const {
    const int rows = OfKeys ? alignment_.keys : p_.queries;
    BlockLoader<T, Panels>(OfKeys ? p_.k : p_.q, batch).load(to, first, rows, p_.depth);
    BlockLoader<T, Panels>(OfKeys ? p_.v : kernel_.problem.seed, batch)
        .load(to + matrix_chunks, first, rows, p_.value_depth);
    Copier::end_batch();
  }

  /// A query past the last has a summary of zeros, and so no weights.
  void fetch_others(int batch, int first, int index) const {
    const int query = first + item_.thread();
    if (ByKey && item_.thread() < block) {
      Copier::copy(
          reinterpret_cast<Chunk*>(summaries(index) + item_.thread()),
          kernel_.summaries + std::int64_t{batch} * p_.queries + sycl::min(query, p_.queries - 1),
          query < p_.queries);
    }
    fetch<!ByKey>(batch, first, stage(index));
  }

  /// Replaces each value by `change(value, x)`, where x lies under it in a bias or a mask.
  template <class Change>
  void alter(const AttentionProblem::Matrices& matrices, int batch, int first, Panel& values,
             const Change& change) const {
    const float* const matrix = matrices.data.as<float>() + matrices.batch_at(batch);
    for_each(values, [&](float& x, int half, int column) {
      const int query = sycl::min(ByKey ? first + column : row(half), p_.queries - 1);
      const int key = sycl::min(ByKey ? row(half) : first + column, p_.keys - 1);
      x = change(x, matrix[query * matrices.row_stride + key]);
    });
  }

  void fill(int batch, int first, Panel& values, float filler) const {
    alter(p_.mask, batch, first, values,
          [&](float x, float kept) { return kept != 0 ? x : filler; });
  }

  void mask_slopes(int batch, int first, Panel& slopes) const {
    if (p_.mask.data) fill(batch, first, slopes, 0);
  }

  void adjust(int batch, int first, Panel& scores, Panel& bias) const {
    for_each(scores, [&](float& x, int, int) { x *= p_.scoring.scale; });
    // The mask comes before the bias or after it.
#pragma nounroll
    for (int pass = 0; pass < 2; ++pass) {
      if ((pass == 0) == p_.scoring.fills_first) {
        if (p_.mask.data) fill(batch, first, scores, p_.scoring.filler);
      } else if (p_.bias.data) {
        for_each_pair(scores, bias, [](float& x, float term, int, int) { x += term; });
      }
    }
    const int first_query = ByKey ? first : first_row_;
    const int first_key = ByKey ? first_row_ : first;
    if (first_key >= alignment_.seen_by(p_.scoring, first_query + block - 1, 0).first &&
        first_key + block <= alignment_.seen_by(p_.scoring, 0, first_query).end)
      return;
    for_each(scores, [&](float& x, int half, int column) {
      const int query = ByKey ? first + column : row(half);
      const int key = ByKey ? row(half) : first + column;
      const KeyRange seen = alignment_.seen_by(p_.scoring, query, query);
      x = seen.first <= key && key < seen.end ? x : -infinity;
    });
  }

  const Kernel& kernel_;
  const AttentionProblem& p_;
  const WorkItem& item_;
  int owner_;  ///< The batch of its results.
  int first_row_;
  Alignment alignment_;
};

/// A query's result times its seed, which is the mean of its weights' gradients.
template <class T, int Panels>
float mean_slope(const AttentionGradient<T, Panels, false>& kernel, const WorkItem& item, int batch,
                 int query) {
  constexpr int width = vector_bytes / sizeof(T);
  const AttentionProblem& p = kernel.problem.forward;
  const auto row_in = [&](const AttentionProblem::Matrices& matrices) {
    return matrices.data.as<T>() + matrices.batch_at(batch) +
           std::int64_t{sycl::min(query, p.queries - 1)} * matrices.row_stride;
  };
  float dot = 0;
#pragma unroll
  for (int run = 0; run < Panels * panel_width / width / 4; ++run) {
    const int column = (run * 4 + item.lane() % 4) * width;
    const int inside = sycl::min(column, p.value_depth - width);
    const Floats<width> result = load_run<width>(row_in(kernel.result) + inside);
    const Floats<width> seed = load_run<width>(row_in(kernel.problem.seed) + inside);
#pragma unroll
    for (int lane = 0; lane < width; ++lane)
      dot += column == inside ? result[lane] * seed[lane] : 0;
  }
  return fold_row(item, dot, [](float a, float b) { return a + b; });
}

}  // namespace

/// As in the forward pass, the sums are scaled down whenever a row meets a greater score.
template <class T, int Panels>
void run(const AttentionGradient<T, Panels, false>& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem.forward;
  const Blocks<T, Panels, false> blocks(kernel, item);
  const int batch = blocks.first_batch();
  const std::array means{mean_slope(kernel, item, batch, blocks.row(0)),
                         mean_slope(kernel, item, batch, blocks.row(1))};
  std::array tops{-infinity, -infinity};
  std::array<float, 2> shifts{};
  std::array<float, 2> totals{};
  std::array<Panel, Panels> of_q{};
  blocks.sweep([&](Panel& scores, Panel& slopes, const Chunk* others, const RowSummary*,
                   const auto& mask) {
    std::array<float, 2> highest = tops;
    std::array<float, 2> decays;
    for_each(scores, [&](float x, int half, int) { highest[half] = sycl::fmax(highest[half], x); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top =
          fold_row(item, highest[half], [](float a, float b) { return sycl::fmax(a, b); });
      shifts[half] = top == -infinity ? 0 : top;
      decays[half] = exponential(tops[half] - shifts[half]);
      tops[half] = top;
      totals[half] *= decays[half];
    }
#pragma unroll
    for (Panel& sums : of_q) for_each(sums, [&](float& x, int half, int) { x *= decays[half]; });
    for_each_pair(scores, slopes, [&](float score, float& slope, int half, int) {
      const float power = exponential(score - shifts[half]);
      totals[half] += power;
      slope = (slope - means[half]) * power;
    });
    mask();
    blocks.add(of_q, slopes, others);
  });

  std::array<float, 2> factors;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = fold_row(item, totals[half], [](float a, float b) { return a + b; });
    factors[half] = p.scoring.gives_zeros(total) ? 0 : 1 / total;
    if (item.lane() % 4 == 0 && blocks.row(half) < p.queries)
      kernel.summaries[std::int64_t{batch} * p.queries + blocks.row(half)] = {
          shifts[half], factors[half], means[half]};
  }
#pragma unroll
  for (Panel& sums : of_q) {
    for_each(sums, [&](float& x, int half, int) {
      x = factors[half] == 0 ? 0 : x * factors[half] * p.scoring.scale;
    });
  }
  blocks.store(of_q, kernel.problem.results[0], p.depth);
}

template <class T, int Panels>
void run(const AttentionGradient<T, Panels, true>& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem.forward;
  const Blocks<T, Panels, true> blocks(kernel, item);
  std::array<Panel, Panels> of_k{};
  std::array<Panel, Panels> of_v{};
  blocks.sweep([&](Panel& scores, Panel& slopes, const Chunk* others, const RowSummary* summaries,
                   const auto& mask) {
    for_each_pair(scores, slopes, [&](float& score, float& slope, int /*half*/, int column) {
      const RowSummary row = summaries[column];
      score = row.factor == 0 ? 0 : exponential(score - row.top) * row.factor;
      slope = (slope - row.mean) * score;
    });
    mask();
    blocks.add(of_k, slopes, others);
    blocks.add(of_v, scores, others + blocks.matrix_chunks);
  });
#pragma unroll
  for (Panel& sums : of_k) for_each(sums, [&](float& x, int, int) { x *= p.scoring.scale; });
  blocks.store(of_k, kernel.problem.results[1], p.depth);
  blocks.store(of_v, kernel.problem.results[2], p.value_depth);
}

namespace {
template <class T>
bool register_type() {
  return register_kernels(
      KernelList<AttentionGradient<T, 1, false>, AttentionGradient<T, 1, true>,
                 AttentionGradient<T, 2, false>, AttentionGradient<T, 2, true>>{});
}

[[maybe_unused]] const bool has_attention_gradient_kernels =
    register_type<Float16>() && register_type<BFloat16>();
}  // namespace

}  // namespace syclone::gpu
