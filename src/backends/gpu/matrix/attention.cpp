// Attention in blocks of keys, after Dao's FlashAttention-2 (2023). No work-item may know which of
// a joint matrix's elements it holds, so scores meet the softmax in local memory. Sums would have
// to go there to be rescaled, which they are only when a row's greatest score has grown much.
#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

#include "backends/gpu/kernels/row_tile.hpp"
#include "backends/gpu/matrix/sums.hpp"
#include "backends/gpu/matrix/words.hpp"

namespace syclone::gpu::matrix {
namespace {

template <class Unit, class T, int Depth>
class BlockAttention {
  using Kernel = Attention<Unit, T, Depth>;

 public:
  [[gnu::always_inline]] BlockAttention(const Kernel& kernel, const WorkItem& item)
      : p_(kernel.problem),
        splits_(kernel.tiles.splits),
        member_(item),
        // Under a causal mask, the last queries have the most to do.
        tile_(p_, kernel.tiles, Kernel::rows, item.group_from_end()),
        row_(member_.team * Unit::m + member_.lane / row_lanes),
        part_(member_.lane % row_lanes),
        own_(tile_.row(row_)),
        q_(item.local<T>()),
        k_(q_ + Kernel::rows * row_stride),
        v_(k_ + keys * row_stride),
        scratch_(reinterpret_cast<float*>(v_ + keys * row_stride) +
                 member_.team * Unit::m * score_stride),
        shift_(tile_.split == 0 ? p_.sink(own_.batch) : -infinity),
        total_(part_ == 0 && shift_ != -infinity ? 1 : 0) {}

  [[gnu::always_inline]] void run() {
    const Alignment alignment = p_.align(tile_.first_batch);
    const KeyRange all = splits_.share(tile_.seen(p_.scoring, alignment), tile_.split, keys);
    KeyRange seen = alignment.seen_by(p_.scoring, own_.query, own_.query);
    seen.end = sycl::min(seen.end, all.end);
    // With registers to spare, the next keys and values are on their way while these are used.
    constexpr bool looks_ahead = Depth <= 64;
    const auto fetch_k = [&](int first) { return fetch_keys(p_.k, p_.depth, first, all.end); };
    const auto fetch_v = [&](int first) {
      return fetch_keys(p_.v, p_.value_depth, first, all.end);
    };
    const auto q = fetch_rows<Kernel::rows>(p_.depth, tile_.count, [&](int row) {
      const RowTile::Row other = tile_.row(row);
      return p_.q.data.as<T>() + row_at(p_.q, other.batch, other.query);
    });
    std::array<Block<keys>, 2> ahead;
    if constexpr (looks_ahead) ahead = {fetch_k(all.first), fetch_v(all.first)};
    commit(q, q_);
#pragma unroll
    for (auto& panel : sums_) panel.clear(member_);

    // Only whole work-groups can skip the barriers of teams that are no sub-groups.
    const bool has_rows = !Unit::is_joint || member_.team * Unit::m < tile_.count;
#pragma nounroll
    for (int first = all.first; first < all.end; first += keys) {
      commit(looks_ahead ? ahead[0] : fetch_k(first), k_);
      commit(looks_ahead ? ahead[1] : fetch_v(first), v_);
      member_.item.barrier();
      if constexpr (looks_ahead) ahead = {fetch_k(first + keys), fetch_v(first + keys)};
      if (has_rows) {
        Scores scores = multiply_keys();
        adjust(scores, first, seen);
        add_values(scores);
      }
      member_.item.barrier();
    }
    if (has_rows) store();
  }

 private:
  static constexpr int keys = Kernel::keys;
  static constexpr int row_stride = Kernel::row_stride;
  static constexpr int score_stride = Kernel::score_stride;
  static constexpr int row_lanes = Unit::lanes / Unit::m;
  static constexpr int width = vector_bytes / sizeof(T);
  static constexpr float infinity = std::numeric_limits<float>::infinity();

  /// Weights reach at most e to this power, which 16 bits hold with room to spare.
  static constexpr float max_excess = 5;

  /// A work-item brings the same vector of every `gap`th row of q, k and v.
  static constexpr int gap = Kernel::group_size / (Depth / width);
  template <int Rows>
  using Block = std::array<Words, Rows / gap>;

  /// A lane's quads of its row.
  using Scores = std::array<Quad, keys / row_lanes / quad>;

  [[nodiscard]] int column_of(int index) const { return (index * row_lanes + part_) * quad; }
  [[nodiscard]] float* own_scratch() const { return scratch_ + row_ % Unit::m * score_stride; }

  static float exponential(float x) { return sycl::native::exp2(x * std::numbers::log2e_v<float>); }

  /// Calls `body(score, how far its key is past the lane's first)`.
  template <class Body>
  [[gnu::always_inline]] void for_each(Scores& scores, const Body& body) const {
#pragma unroll
    for (int index = 0; index < keys / row_lanes; ++index)
      body(scores[index / quad][index % quad], index / quad * row_lanes * quad + index % quad);
  }

  template <class Fold>
  [[nodiscard]] float fold_row(float value, const Fold& fold) const {
#pragma unroll
    for (int distance = 1; distance < row_lanes; distance *= 2)
      value = fold(value,
                   sycl::permute_group_by_xor(member_.item.item.get_sub_group(), value, distance));
    return value;
  }

  [[nodiscard]] int first_row() const { return member_.item.thread() / (Depth / width); }
  [[nodiscard]] int column() const { return member_.item.thread() % (Depth / width) * width; }

  /// What lies past `rows` or `columns` becomes zeros.
  template <int Rows, class Find>
  [[gnu::always_inline]] Block<Rows> fetch_rows(int columns, int rows, const Find& find) const {
    Block<Rows> block;
#pragma unroll
    for (int i = 0; i < Rows / gap; ++i) {
      const int row = first_row() + i * gap;
      const bool inside = row < rows && column() < columns;
      block[i] = load_words(find(inside ? row : 0) + column(), inside);
    }
    return block;
  }

  [[gnu::always_inline]] Block<keys> fetch_keys(const AttentionProblem::Matrices& matrices,
                                                int columns, int first, int end) const {
    const T* const start = matrices.data.as<T>() + matrices.batch_at(tile_.first_batch);
    return fetch_rows<keys>(columns, end - first, [&](int row) {
      return start + std::int64_t{first + row} * matrices.row_stride;
    });
  }

  template <std::size_t Count>
  [[gnu::always_inline]] void commit(const std::array<Words, Count>& block, T* to) const {
#pragma unroll
    for (int i = 0; i < int{Count}; ++i)
      *reinterpret_cast<Words*>(to + (first_row() + i * gap) * row_stride + column()) = block[i];
  }

  [[gnu::always_inline]] [[nodiscard]] Scores multiply_keys() const {
    // Beside the sums of a deep head, Iris Xe's registers hold only half of the products.
    constexpr int at_once = Unit::is_joint || Depth <= 64 ? keys : keys / 2;
#pragma nounroll
    for (int first = 0; first < keys; first += at_once) {
      Sums<Unit, T, Unit::m, at_once, Right::by_column> products;
      products.clear(member_);
      products.template add<Depth>(member_, q_ + member_.team * Unit::m * row_stride, row_stride,
                                   k_ + first * row_stride, row_stride);
      products.store(member_, 0, scratch_ + first, score_stride);
    }
    member_.barrier();
    Scores scores;
#pragma unroll
    for (int index = 0; index < std::ssize(scores); ++index)
      scores[index] = load_run<quad>(own_scratch() + column_of(index));
    member_.barrier();
    return scores;
  }

  /// Turns the products with the keys from `first` on into scores.
  [[gnu::always_inline]] void adjust(Scores& scores, int first, const KeyRange& seen) const {
    const Scoring& scoring = p_.scoring;
    const int own_first = first + column_of(0);
    for_each(scores, [&](float& x, int) { x *= scoring.scale; });
    if (scoring.softcap != 0) {
      for_each(scores, [&, slope = 2 / scoring.softcap](float& x, int) {
        // The cap would magnify the error of a native reciprocal.
        x = scoring.softcap * (1 - 2 / (exponential(x * slope) + 1));
      });
    }
    // The mask comes before the bias or after it.
#pragma nounroll
    for (int pass = 0; pass < 2; ++pass) {
      const bool is_mask = (pass == 0) == scoring.fills_first;
      const float* const row = is_mask ? row_if(p_.mask, own_) : row_if(p_.bias, own_);
      if (row == nullptr) continue;
      const auto alter = [&](float& x, float given) {
        x = !is_mask ? x + given : given != 0 ? x : scoring.filler;
      };
      if (first + keys <= p_.keys &&
          reinterpret_cast<std::uintptr_t>(row + first) % sizeof(Quad) == 0) {
#pragma unroll
        for (int index = 0; index < std::ssize(scores); ++index) {
          const Quad given = load_run<quad>(row + first + column_of(index));
#pragma unroll
          for (int lane = 0; lane < quad; ++lane) alter(scores[index][lane], given[lane]);
        }
      } else {
        for_each(scores, [&](float& x, int key) {
          alter(x, row[sycl::min(own_first + key, p_.keys - 1)]);
        });
      }
    }
    if (seen.first <= first && first + keys <= seen.end) return;
    for_each(scores, [&](float& x, int key) {
      x = seen.first - own_first <= key && key < seen.end - own_first ? x : -infinity;
    });
  }

  [[gnu::always_inline]] void add_values(Scores& scores) {
    float top = -infinity;
    for_each(scores, [&](float x, int) { top = sycl::fmax(top, x); });
    top = fold_row(top, [](float a, float b) { return sycl::fmax(a, b); });
    const bool has_grown = top - shift_ > max_excess;
    const float decay = has_grown ? exponential(shift_ - top) : 1;
    // A row that has had no weights has sums of zero.
    if (sycl::any_of_group(member_.group(), has_grown && shift_ != -infinity)) rescale(decay);
    total_ *= decay;
    if (has_grown) shift_ = top;

    // While all scores are minus infinity, their weights are zero and later keys may count.
    const float shift = shift_ == -infinity ? 0 : shift_;
    for_each(scores, [&](float& x, int) {
      x = exponential(x - shift);
      total_ += x;
    });
    T* const weights = reinterpret_cast<T*>(scratch_);
#pragma unroll
    for (int index = 0; index < std::ssize(scores); ++index)
      store_run(weights + row_ % Unit::m * score_stride + column_of(index), scores[index]);
    member_.barrier();
#pragma unroll
    for (int panel = 0; panel < Depth / keys; ++panel)
      sums_[panel].template add<keys>(member_, weights, score_stride, v_ + panel * keys,
                                      row_stride);
  }

  [[gnu::always_inline]] void rescale(float factor) {
#pragma unroll
    for (auto& panel : sums_) {
      panel.store(member_, 0, scratch_, score_stride);
      member_.barrier();
#pragma nounroll
      for (int at = part_; at < keys; at += row_lanes) own_scratch()[at] *= factor;
      member_.barrier();
      panel.load(member_, scratch_, score_stride);
      member_.barrier();
    }
  }

  [[gnu::always_inline]] void store() {
    const float total = fold_row(total_, [](float a, float b) { return a + b; });
    float* const part =
        splits_.count > 1
            ? splits_.part(std::int64_t{own_.batch} * p_.queries + own_.query, tile_.split)
            : nullptr;
    const bool is_void = p_.scoring.gives_zeros(total);
    const float factor = 1 / total;
    const int start = p_.output_at(own_.batch) + own_.query * p_.output_row_stride;
    const int columns = row_ < tile_.count ? p_.value_depth : 0;
#pragma unroll
    for (int panel = 0; panel < Depth / keys; ++panel) {
      sums_[panel].store(member_, 0, scratch_, score_stride);
      member_.barrier();
#pragma nounroll
      for (int at = part_ * width; at < sycl::min(keys, columns - panel * keys);
           at += row_lanes * width) {
        Floats<width> values = load_run<width>(own_scratch() + at);
        if (part != nullptr) {
          store_run(part + panel * keys + at, values);
          continue;
        }
#pragma unroll
        for (float& value : values) value = is_void ? 0 : value * factor;
        store_run(p_.output, start + panel * keys + at, values);
      }
      member_.barrier();
    }
    if (part != nullptr && columns > 0 && part_ == 0)
      store_run(part + p_.value_depth, Floats<2>{{shift_, total}});
  }

  const AttentionProblem& p_;
  const AttentionSplits& splits_;
  Member<Unit> member_;
  RowTile tile_;
  int row_;   ///< In the tile.
  int part_;  ///< The lane's place among those of its row.
  RowTile::Row own_;
  T* q_;
  T* k_;
  T* v_;
  float* scratch_;  ///< The team's, for its scores, weights and sums in turn.
  float shift_;     ///< Within `max_excess` of the row's greatest score so far.
  float total_;     ///< Of the lane's weights.
  std::array<Sums<Unit, T, Unit::m, keys, Right::by_depth>, Depth / keys> sums_;
};

}  // namespace

template <class Unit, class T, int Depth>
void run(const Attention<Unit, T, Depth>& kernel, const WorkItem& item) {
  BlockAttention<Unit, T, Depth>(kernel, item).run();
}

namespace {

template <class T, class... Units>
bool register_attention(List<Units...> /*units*/) {
  return register_kernels(KernelList<Attention<Fma, T, 64>, Attention<Fma, T, 128>,
                                     Attention<Units, T, 64>..., Attention<Units, T, 128>...>{});
}

[[maybe_unused]] const bool has_block_attention =
    register_attention<Float16>(CompiledUnits{}) && register_attention<BFloat16>(CompiledUnits{});

}  // namespace
}  // namespace syclone::gpu::matrix
