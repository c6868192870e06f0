// Attention for a token, after Flash-Decoding (Dao and others, 2023). The keys are the left factor
// of `mma` and the few queries the right one, so keys and values go from memory straight into
// registers. Warps and work-groups share the keys out, and the last group to finish joins the
// parts.
#include <limits>

#include "backends/gpu/kernels/row_tile.hpp"
#include "backends/nvidia/tokens/arrival.hpp"
#include "backends/nvidia/tokens/halves.hpp"
#include "backends/nvidia/tokens/kernels.hpp"

namespace syclone::gpu {
namespace {

using nvidia::Fragment;
using nvidia::Words;

constexpr float no_score = -std::numeric_limits<float>::infinity();

inline float decay_from(float old_top, float top) {
  return nvidia::power_of_two((old_top - (top == no_score ? 0 : top)) *
                              std::numbers::log2e_v<float>);
}

/// Four columns of a row's result over some of the keys.
struct Partial {
  void add(const Partial& other) {
    const float joint = sycl::fmax(top, other.top);
    const float own = decay_from(top, joint);
    const float theirs = decay_from(other.top, joint);
#pragma unroll
    for (int lane = 0; lane < quad; ++lane)
      sums[lane] = sums[lane] * own + other.sums[lane] * theirs;
    total = total * own + other.total * theirs;
    top = joint;
  }

  Quad sums{};
  float top = no_score;
  float total = 0;
};

/// Reads what other work-groups have written, past the L1 cache.
inline Partial load_part(const float* part, int column, int depth) {
  Partial loaded;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(loaded.sums[0]), "=f"(loaded.sums[1]), "=f"(loaded.sums[2]),
                 "=f"(loaded.sums[3])
               : "l"(part + column));
  asm volatile("ld.global.cg.v2.f32 {%0, %1}, [%2];"
               : "=f"(loaded.top), "=f"(loaded.total)
               : "l"(part + depth));
  return loaded;
}

template <class T, int Panels>
class DecodeGroup {
  using Kernel = DecodeAttention<T, Panels>;
  static constexpr int blocks = Kernel::warp_keys / 16;

 public:
  DecodeGroup(const Kernel& kernel, const WorkItem& item)
      : kernel_(kernel),
        p_(kernel.problem),
        item_(item),
        tile_(p_, kernel.tiles, Kernel::rows, item.group()),
        q_(item.local<T>()),
        parts_(reinterpret_cast<float*>(q_ + Kernel::rows * Kernel::q_stride)) {}

  void run() {
    const Alignment alignment = p_.align(tile_.first_batch);
    const KeyRange all = tile_.seen(p_.scoring, alignment);
    const KeyRange keys = kernel_.tiles.splits.share(all, tile_.split, Kernel::round_keys);
    if (keys.first >= keys.end && tile_.split > 0) return;
    stage_queries(keys.end >= all.end);
    item_.barrier();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowTile::Row row = tile_.row(item_.lane() % 4 * 2 + half);
      seen_[half] = alignment.seen_by(p_.scoring, row.query, row.query);
      seen_[half].end = sycl::min(seen_[half].end, keys.end);
    }
    const T* const k = p_.k.data.as<T>() + p_.k.batch_at(tile_.first_batch);
    const T* const v = p_.v.data.as<T>() + p_.v.batch_at(tile_.first_batch);
#pragma nounroll
    for (int key = keys.first + item_.sub_group() * Kernel::warp_keys; key < keys.end;
         key += Kernel::round_keys)
      attend(k, v, key, keys.end);
    spill();
    item_.barrier();

    const KeyRange first_share = kernel_.tiles.splits.share(all, 0, Kernel::round_keys);
    finish(first_share.end >= all.end ? 1
                                      : ceil_div(all.end - all.first, first_share.end - all.first));
  }

 private:
  /// The work-group that has the last key also puts the new one into the cache.
  void stage_queries(bool has_last_key) const {
    constexpr int runs = Kernel::depth / 8;
    const HeadsProblem& heads = kernel_.heads;
#pragma nounroll
    for (int index = item_.thread(); index < (Kernel::rows + 2) * runs;
         index += Kernel::warps * 32) {
      const int number = index / runs;
      const int column = index % runs * 8;
      const bool is_query = number < Kernel::rows;
      const bool exists =
          column < p_.depth && (is_query ? number < tile_.count
                                         : kernel_.places_heads && has_last_key && heads.added > 0);
      RowTile::Row own = tile_.row(number);
      Floats<8> x{};
      if (exists && kernel_.places_heads) {
        auto head = static_cast<std::uint32_t>(p_.heads.peel(own.batch));
        if (!is_query) kernel_.tiles.sharing.peel(head);
        const HeadsProblem::Row row{is_query                 ? HeadsProblem::query
                                    : number == Kernel::rows ? HeadsProblem::key
                                                             : HeadsProblem::value,
                                    static_cast<int>(own.batch), static_cast<int>(head), 0};
        if (const int start = heads.start_of(row.batch); start >= 0) {
          x = heads.compute<8>(row, start, column);
          if (!is_query) heads.store(row, start, column, x);
        }
      } else if (exists) {
        x = load_run<8>(p_.q.data.as<T>() + row_at(p_.q, own.batch, own.query) + column);
      }
      if (is_query) store_run(q_ + number * Kernel::q_stride + column, x);
    }
  }

  void attend(const T* k, const T* v, int first, int end) {
    const int g = item_.lane() / 4;
    const int t = item_.lane() % 4;
    std::array<std::array<std::array<Words, 2>, 2 * Panels>, blocks> keys;
    std::array<std::array<std::array<Words, 4>, Panels>, blocks> values;
#pragma unroll
    for (int index = 0; index < blocks * 4 * Panels; ++index) {
      const int block = index / (4 * Panels);
      const int key = first + block * 16 + index / (2 * Panels) % 2 * 8 + g;
      const int column = index % (2 * Panels) * 32 + t * 8;
      keys[block][index % (2 * Panels)][index / (2 * Panels) % 2] =
          nvidia::stream_words(k + key * p_.k.row_stride + column, key < end && column < p_.depth);
    }
#pragma unroll
    for (int index = 0; index < blocks * 4 * Panels; ++index) {
      const int block = index / (4 * Panels);
      const int place = index / Panels % 4;
      const int key = first + block * 16 + place / 2 * 8 + 2 * t + place % 2;
      const int column = index % Panels * 64 + g * 8;
      values[block][index % Panels][place] = nvidia::stream_words(
          v + key * p_.v.row_stride + column, key < end && column < p_.value_depth);
    }

    std::array<Fragment, blocks> scores{};
#pragma unroll
    for (int part = 0; part < 2 * Panels; ++part) {
      const Words q = nvidia::load_words(q_ + g * Kernel::q_stride + part * 32 + t * 8);
#pragma unroll
      for (int index = 0; index < 2 * blocks; ++index) {
        const auto& [upper, lower] = keys[index % blocks][part];
        const int half = index / blocks * 2;
        nvidia::mma<T>(scores[index % blocks],
                       {upper[half], lower[half], upper[half + 1], lower[half + 1]}, q[half],
                       q[half + 1]);
      }
    }
    weigh(scores, first + g);
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      const std::uint32_t low =
          transposed(nvidia::pack_pair<T>(scores[block][0], scores[block][1]));
      const std::uint32_t high =
          transposed(nvidia::pack_pair<T>(scores[block][2], scores[block][3]));
#pragma unroll
      for (int index = 0; index < 4 * Panels; ++index) {
        const auto& [a, b, c, d] = values[block][index / 4];
        const int word = index % 4;
        nvidia::mma<T>(
            sums_[index],
            {nvidia::low_halves(a[word], b[word]), nvidia::high_halves(a[word], b[word]),
             nvidia::low_halves(c[word], d[word]), nvidia::high_halves(c[word], d[word])},
            low, high);
      }
    }
  }

  static std::uint32_t transposed(std::uint32_t pairs) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pairs));
    return pairs;
  }

  /// A lane has two rows, and every eighth key from `first` on.
  void weigh(std::array<Fragment, blocks>& scores, int first) {
    const bool is_plain = !p_.bias.data && !p_.mask.data && p_.scoring.softcap == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto for_own = [&](const auto& body) {
#pragma unroll
        for (int index = 0; index < 2 * blocks; ++index)
          body(scores[index / 2][index % 2 * 2 + half], first + index * 8);
      };
      const auto is_seen = [&](int key) {
        return seen_[half].first <= key && key < seen_[half].end;
      };
      if (is_plain) {
        for_own([&](float& x, int key) { x = is_seen(key) ? x * p_.scoring.scale : no_score; });
      } else {
        const RowTile::Row row = tile_.row(item_.lane() % 4 * 2 + half);
        const float* const bias = row_if(p_.bias, row);
        const float* const mask = row_if(p_.mask, row);
        for_own([&](float& x, int key) {
          x = is_seen(key) ? final_score(p_.scoring, bias, mask, key, x) : no_score;
        });
      }
      float top = tops_[half];
      for_own([&](float x, int) { top = sycl::fmax(top, x); });
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        top = sycl::fmax(top, nvidia::shuffle_xor(top, distance));
      const float decay = decay_from(tops_[half], top);
      tops_[half] = top;
      totals_[half] *= decay;
      for_own([&](float& x, int) { totals_[half] += x = decay_from(x, top); });
#pragma unroll
      for (int index = 0; index < 8 * Panels; ++index)
        sums_[index / 2][index % 2 * 2 + half] *= decay;
    }
  }

  /// Each warp's parts, laid out as those of `AttentionSplits`.
  void spill() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        totals_[half] += nvidia::shuffle_xor(totals_[half], distance);
      const int row = item_.lane() % 4 * 2 + half;
      if (row >= tile_.count) continue;
      float* const part = parts_ + (item_.sub_group() * Kernel::rows + row) * Kernel::part_stride;
#pragma unroll
      for (int index = 0; index < 4 * Panels; index += 2) {
        store_run(part + index / 4 * 64 + item_.lane() / 4 * 8 + index % 4 * 2,
                  Quad{{sums_[index][half], sums_[index][half + 2], sums_[index + 1][half],
                        sums_[index + 1][half + 2]}});
      }
      if (item_.lane() < 4)
        store_run(part + Kernel::depth, Floats<2>{{tops_[half], totals_[half]}});
    }
  }

  /// Calls `body(row's number, row, column)` for this work-item's quads of the result.
  template <class Body>
  void for_own_quads(const Body& body) const {
    constexpr int quads = Kernel::depth / quad;
#pragma nounroll
    for (int index = item_.thread(); index < tile_.count * quads; index += Kernel::warps * 32) {
      if (index % quads * quad < p_.value_depth)
        body(index / quads, tile_.row(index / quads), index % quads * quad);
    }
  }

  void store(const RowTile::Row& row, int column, Partial result) const {
    if (p_.sinks != nullptr) result.add({.top = p_.sink(row.batch), .total = 1});
    const float factor = 1 / result.total;
#pragma unroll
    for (float& sum : result.sums) sum = p_.scoring.gives_zeros(result.total) ? 0 : sum * factor;
    store_run(p_.output, p_.output_at(row.batch) + row.query * p_.output_row_stride + column,
              result.sums);
  }

  /// `count` is how many splits have any keys.
  void finish(int count) const {
    const auto part_of = [&](const RowTile::Row& row, int split) {
      return kernel_.tiles.splits.part(std::int64_t{row.batch} * p_.queries + row.query, split);
    };
    for_own_quads([&](int number, const RowTile::Row& row, int column) {
      const auto part_at = [&](int warp) {
        return parts_ + (warp * Kernel::rows + number) * Kernel::part_stride;
      };
      Partial result;
#pragma unroll
      for (int warp = 0; warp < Kernel::warps; ++warp)
        result.top = sycl::fmax(result.top, part_at(warp)[Kernel::depth]);
#pragma unroll
      for (int warp = 0; warp < Kernel::warps; ++warp) {
        const float decay = decay_from(part_at(warp)[Kernel::depth], result.top);
        const Quad sums = load_run<quad>(part_at(warp) + column);
        result.total += part_at(warp)[Kernel::depth + 1] * decay;
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) result.sums[lane] += sums[lane] * decay;
      }
      if (count == 1) return store(row, column, result);
      store_run(part_of(row, tile_.split) + column, result.sums);
      if (column == 0)
        store_run(part_of(row, tile_.split) + p_.value_depth,
                  Floats<2>{{result.top, result.total}});
    });
    if (count == 1 || !nvidia::arrives_last(item_, kernel_.arrivals + tile_.index, count)) return;
    for_own_quads([&](int, const RowTile::Row& row, int column) {
      constexpr int in_flight = 16;
      Partial result;
#pragma nounroll
      for (int first = 0; first < count; first += in_flight) {
        std::array<Partial, in_flight> parts;
#pragma unroll
        for (int index = 0; index < in_flight; ++index)
          parts[index] =
              load_part(part_of(row, sycl::min(first + index, count - 1)), column, p_.value_depth);
#pragma unroll
        for (int index = 0; index < in_flight; ++index) {
          if (first + index < count) result.add(parts[index]);
        }
      }
      store(row, column, result);
    });
  }

  const Kernel& kernel_;
  const AttentionProblem& p_;
  const WorkItem& item_;
  RowTile tile_;
  T* q_;
  float* parts_;
  std::array<KeyRange, 2> seen_;
  std::array<float, 2> tops_{no_score, no_score};
  std::array<float, 2> totals_{};
  std::array<Fragment, 4 * Panels> sums_{};
};

}  // namespace

/// Brings the start of the work-group's keys and values into the L2 cache. The length that it goes
/// by may not be final yet, which only costs time.
template <class T, int Panels>
void prefetch(const DecodeAttention<T, Panels>& kernel, const WorkItem& item) {
  using Kernel = DecodeAttention<T, Panels>;
  const AttentionProblem& p = kernel.problem;
  const RowTile tile(p, kernel.tiles, Kernel::rows, item.group());
  if (tile.first > 0) return;
  std::uint32_t sequence = tile.first_batch;
  p.heads.peel(sequence);
  int length = 0;
  if (p.ends.data) {
    const std::int32_t* const low_word =
        p.ends.data.as<std::int32_t>() +
        sequence * p.ends.stride * (p.ends.data.type == DType::int64 ? 2 : 1);
    asm volatile("ld.volatile.global.s32 %0, [%1];" : "=r"(length) : "l"(low_word));
  }
  const int end =
      static_cast<int>(std::clamp<std::int64_t>(std::int64_t{length} + p.ends.offset, 0, p.keys));
  const KeyRange keys = kernel.tiles.splits.share(
      {p.scoring.window < 0 ? 0 : sycl::max(end - p.scoring.window, 0), end}, tile.split,
      Kernel::round_keys);
  const int lines =
      (sycl::min(keys.end, keys.first + 4 * Kernel::round_keys) - keys.first) * Panels;
  for (int line = item.thread(); line < lines; line += Kernel::warps * 32) {
    const int column = line % Panels * 64;
    if (column < p.depth)
      WorkItem::prefetch(p.k.data.as<T>() +
                         row_at(p.k, tile.first_batch, keys.first + line / Panels) + column);
    if (column < p.value_depth)
      WorkItem::prefetch(p.v.data.as<T>() +
                         row_at(p.v, tile.first_batch, keys.first + line / Panels) + column);
  }
}

template <class T, int Panels>
void run(const DecodeAttention<T, Panels>& kernel, const WorkItem& item) {
  DecodeGroup<T, Panels>(kernel, item).run();
}

namespace {
[[maybe_unused]] const bool has_decode_kernels =
    register_kernels(KernelList<DecodeAttention<Float16, 1>, DecodeAttention<Float16, 2>,
                                DecodeAttention<Float16, 4>, DecodeAttention<BFloat16, 1>,
                                DecodeAttention<BFloat16, 2>, DecodeAttention<BFloat16, 4>>{});
}

}  // namespace syclone::gpu
