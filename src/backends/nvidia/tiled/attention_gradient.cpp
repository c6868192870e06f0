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
  Blocks(const AttentionGradientProblem& problem, const WorkItem& item, int batch, int first_row)
      : problem_(problem), p_(problem.forward), item_(item), batch_(batch), first_row_(first_row) {
    fetch<ByKey>(first_row, stage(2));
  }

  /// Calls `body(first, scores, slopes, others)` for each block, whose two matrices are at
  /// `others`. A score past the last column is minus infinity.
  template <class Body>
  void sweep(const Body& body) const {
    const int columns = ByKey ? p_.queries : p_.keys;
    fetch<!ByKey>(0, stage(0));
#pragma nounroll
    for (int first = 0; first < columns; first += block) {
      Copier::wait<0>();
      item_.barrier();
      const int current = first / block % 2;
      Panel scores = score<T, Panels>(stage(2), stage(current), item_, [&] {
        if (first + block < columns) fetch<!ByKey>(first + block, stage(current ^ 1));
      });
      adjust(first, scores);
      if (columns - first < block)
        for_each(scores,
                 [&](float& x, int, int column) { x = column < columns - first ? x : -infinity; });
      Panel slopes =
          score<T, Panels>(stage(2) + matrix_chunks, stage(current) + matrix_chunks, item_, [] {});
      body(first, scores, slopes, stage(current));
    }
    item_.barrier();
  }

  /// Turns scores into weights, and the gradients of the weights into those of the products.
  template <class Summary>
  void differentiate(int first, Panel& scores, Panel& slopes, const Summary& summary_of) const {
    for_each_pair(scores, slopes, [&](float& score, float& slope, int half, int column) {
      const RowSummary row = summary_of(half, column);
      score = row.factor == 0 ? 0 : exponential(score - row.top) * row.factor;
      slope = row.factor == 0 ? 0 : (slope - row.mean) * score * p_.scoring.scale;
    });
    if (p_.mask.data)
      alter(p_.mask, first, slopes, [](float x, float kept) { return kept != 0 ? x : 0; });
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
               Rows<T>{const_cast<T*>(result.data.as<T>()) + result.batch_at(batch_),
                       result.row_stride, ByKey ? p_.keys : p_.queries, columns});
    sycl::group_barrier(item_.item.get_sub_group());
  }

  [[nodiscard]] int row(int half) const {
    return first_row_ + item_.sub_group() * 16 + half * 8 + item_.lane() / 4;
  }

  static constexpr int matrix_chunks = Panels * panel_chunks;

 private:
  [[nodiscard]] Chunk* stage(int index) const {
    return item_.local_memory + index * 2 * matrix_chunks;
  }

  template <bool OfKeys>
  void fetch(int first, Chunk* to) const {
    const int rows = OfKeys ? p_.keys : p_.queries;
    BlockLoader<T, Panels>(OfKeys ? p_.k : p_.q, batch_).load(to, first, rows, p_.depth);
    BlockLoader<T, Panels>(OfKeys ? p_.v : problem_.seed, batch_)
        .load(to + matrix_chunks, first, rows, p_.value_depth);
    Copier::end_batch();
  }

  /// Replaces each value by `change(value, x)`, where x lies under it in a bias or a mask.
  template <class Change>
  void alter(const AttentionProblem::Matrices& matrices, int first, Panel& values,
             const Change& change) const {
    const float* const matrix = matrices.data.as<float>() + matrices.batch_at(batch_);
    for_each(values, [&](float& x, int half, int column) {
      const int query = sycl::min(ByKey ? first + column : row(half), p_.queries - 1);
      const int key = sycl::min(ByKey ? row(half) : first + column, p_.keys - 1);
      x = change(x, matrix[query * matrices.row_stride + key]);
    });
  }

  void adjust(int first, Panel& scores) const {
    for_each(scores, [&](float& x, int, int) { x *= p_.scoring.scale; });
    // The mask comes before the bias or after it.
#pragma nounroll
    for (int pass = 0; pass < 2; ++pass) {
      if ((pass == 0) == p_.scoring.fills_first) {
        if (p_.mask.data)
          alter(p_.mask, first, scores,
                [&](float x, float kept) { return kept != 0 ? x : p_.scoring.filler; });
      } else if (p_.bias.data) {
        alter(p_.bias, first, scores, [](float x, float bias) { return x + bias; });
      }
    }
  }

  const AttentionGradientProblem& problem_;
  const AttentionProblem& p_;
  const WorkItem& item_;
  int batch_;
  int first_row_;
};

/// Of the two queries that a lane has a share of.
template <class T, int Panels>
std::array<RowSummary, 2> summarise(const Blocks<T, Panels, false>& blocks, const WorkItem& item,
                                    const Scoring& scoring) {
  std::array tops{-infinity, -infinity};
  std::array<float, 2> shifts{};
  std::array<float, 2> totals{};
  std::array<float, 2> dots{};
  blocks.sweep([&](int /*first*/, Panel& scores, Panel& slopes, const Chunk* /*others*/) {
    std::array<float, 2> highest = tops;
    for_each(scores, [&](float x, int half, int) { highest[half] = sycl::fmax(highest[half], x); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top =
          fold_row(item, highest[half], [](float a, float b) { return sycl::fmax(a, b); });
      shifts[half] = top == -infinity ? 0 : top;
      const float decay = exponential(tops[half] - shifts[half]);
      tops[half] = top;
      totals[half] *= decay;
      dots[half] *= decay;
    }
    for_each_pair(scores, slopes, [&](float score, float slope, int half, int) {
      const float power = exponential(score - shifts[half]);
      totals[half] += power;
      dots[half] = sycl::fma(power, slope, dots[half]);
    });
  });
  std::array<RowSummary, 2> rows;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto add = [](float a, float b) { return a + b; };
    const float total = fold_row(item, totals[half], add);
    rows[half] = {shifts[half], scoring.gives_zeros(total) ? 0 : 1 / total,
                  fold_row(item, dots[half], add) / total};
  }
  return rows;
}

}  // namespace

template <class T, int Panels, bool ByKey>
void run(const AttentionGradient<T, Panels, ByKey>& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem.forward;
  std::uint32_t batch = item.group();
  const int first_row = kernel.blocks.peel(batch) * block;
  const Blocks<T, Panels, ByKey> blocks(kernel.problem, item, static_cast<int>(batch), first_row);
  RowSummary* const summaries = kernel.summaries + std::int64_t{batch} * p.queries;

  if constexpr (ByKey) {
    std::array<Panel, Panels> of_k{};
    std::array<Panel, Panels> of_v{};
    blocks.sweep([&](int first, Panel& scores, Panel& slopes, const Chunk* others) {
      blocks.differentiate(first, scores, slopes, [&](int /*half*/, int column) {
        return summaries[sycl::min(first + column, p.queries - 1)];
      });
      blocks.add(of_k, slopes, others);
      blocks.add(of_v, scores, others + blocks.matrix_chunks);
    });
    blocks.store(of_k, kernel.problem.results[1], p.depth);
    blocks.store(of_v, kernel.problem.results[2], p.value_depth);
  } else {
    const std::array<RowSummary, 2> rows = summarise(blocks, item, p.scoring);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (item.lane() % 4 == 0 && blocks.row(half) < p.queries)
        summaries[blocks.row(half)] = rows[half];
    }
    std::array<Panel, Panels> of_q{};
    blocks.sweep([&](int first, Panel& scores, Panel& slopes, const Chunk* others) {
      blocks.differentiate(first, scores, slopes,
                           [&](int half, int /*column*/) { return rows[half]; });
      blocks.add(of_q, slopes, others);
    });
    blocks.store(of_q, kernel.problem.results[0], p.depth);
  }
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
