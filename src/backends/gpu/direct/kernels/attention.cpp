// Attention with a query in each lane, so that the softmax crosses no lanes, and keys and values
// are read as they lie.
#include <array>
#include <cmath>
#include <cstdint>

#include "backends/gpu/direct/kernels/vector.hpp"
#include "backends/gpu/kernels/row_tile.hpp"

namespace syclone::gpu {
namespace {

template <int Vectors>
class LaneAttention {
  using Kernel = DirectAttention<Vectors>;

 public:
  LaneAttention(const Kernel& kernel, const WorkItem& item)
      : p_(kernel.problem),
        tile_(p_, kernel.tiles, rows, item.group()),
        alignment_(p_.align(tile_.first_batch)),
        q_(item.local<float>()),
        sums_(q_ + Kernel::max_depth * rows),
        scores_(sums_ + Kernel::max_depth * rows) {}

  void run() {
    for (int lane = 0; lane < rows; ++lane) {
      const RowTile::Row own = tile_.row(lane);
      const float* const q = p_.q.data.as<float>() + row_at(p_.q, own.batch, own.query);
      for (int column = 0; column < p_.depth; ++column) q_[column * rows + lane] = q[column];
      tops_[lane] = p_.sink(own.batch);
      totals_[lane] = tops_[lane] != -HUGE_VALF ? 1 : 0;
    }
    for (int at = 0; at < p_.value_depth * rows; at += direct_lanes)
      store_vector(sums_ + at, Vector(0.0F));

    const KeyRange all = tile_.seen(p_.scoring, alignment_);
    for (int first = all.first; first < all.end; first += Kernel::keys) {
      const int count = sycl::min(int{Kernel::keys}, all.end - first);
      const float* const k = p_.k.data.as<float>() + row_at(p_.k, tile_.first_batch, first);
      const float* const v = p_.v.data.as<float>() + row_at(p_.v, tile_.first_batch, first);
      for (int key = 0; key < count; key += block) {
        Lines lines;
        for (int j = 0; j < block; ++j)
          lines[j] = k + sycl::min(key + j, count - 1) * p_.k.row_stride;
        add_products(scores_ + key * rows, false, lines, 1, q_, p_.depth);
      }
      adjust(first, count);
      weigh(count);
      for (int column = 0; column < p_.value_depth; column += block) {
        Lines lines;
        for (int j = 0; j < block; ++j) lines[j] = v + column + j;
        add_products(sums_ + column * rows, true, lines, p_.v.row_stride, scores_, count);
      }
    }
    store();
  }

 private:
  static constexpr int rows = Kernel::rows;
  static constexpr int block = 4 * Vectors;  ///< Lines whose sums are in registers at once.
  using Lines = std::array<const float*, block>;

  /// to[j] gets the sum over t of lines[j][t * stride] times the lanes of factors[t].
  static void add_products(float* to, bool keeps, const Lines& lines, std::int64_t stride,
                           const float* factors, int length) {
    std::array<Vector, block * Vectors> sums;
#pragma unroll
    for (int index = 0; index < block * Vectors; ++index)
      sums[index] = keeps ? load_vector(to + index * direct_lanes) : Vector(0.0F);
    for (std::int64_t t = 0; t < length; ++t) {
#pragma unroll
      for (int index = 0; index < block * Vectors; ++index) {
        sums[index] = sycl::fma(Vector(lines[index / Vectors][t * stride]),
                                load_vector(factors + t * rows + index % Vectors * direct_lanes),
                                sums[index]);
      }
    }
#pragma unroll
    for (int index = 0; index < block * Vectors; ++index)
      store_vector(to + index * direct_lanes, sums[index]);
  }

  /// Turns the products with `count` keys from `first` on into scores.
  void adjust(int first, int count) const {
    const Scoring scoring = p_.scoring;
    if (!p_.bias.data && !p_.mask.data && scoring.softcap == 0 && !scoring.is_causal &&
        scoring.window < 0) {
      for (int at = 0; at < count * rows; at += direct_lanes)
        store_vector(scores_ + at, load_vector(scores_ + at) * scoring.scale);
      return;
    }
    for (int lane = 0; lane < rows; ++lane) {
      const RowTile::Row own = tile_.row(lane);
      const KeyRange seen = alignment_.seen_by(scoring, own.query, own.query);
      const float* const bias = row_if(p_.bias, own);
      const float* const mask = row_if(p_.mask, own);
      for (int key = first; key < first + count; ++key) {
        float& x = scores_[(key - first) * rows + lane];
        x = seen.first <= key && key < seen.end ? final_score(scoring, bias, mask, key, x)
                                                : -HUGE_VALF;
      }
    }
  }

  /// Turns the scores into weights, and brings what came before to their scale.
  void weigh(int count) {
    for (int lane = 0; lane < rows; lane += direct_lanes) {
      const Vector before = load_vector(&tops_[lane]);
      Vector top = before;
      for (int key = 0; key < count; ++key)
        top = sycl::fmax(top, load_vector(scores_ + key * rows + lane));
      // While all scores are minus infinity, their weights are zero and later keys may count.
      const Vector shift = sycl::select(top, Vector(0.0F), top == Vector(-HUGE_VALF));
      const Vector decay = sycl::exp(before - shift);
      Vector total = load_vector(&totals_[lane]) * decay;
      for (float* x = scores_ + lane; x < scores_ + count * rows; x += rows) {
        const Vector weight = sycl::exp(load_vector(x) - shift);
        total += weight;
        store_vector(x, weight);
      }
      for (float* x = sums_ + lane; x < sums_ + p_.value_depth * rows; x += rows)
        store_vector(x, load_vector(x) * decay);
      store_vector(&tops_[lane], top);
      store_vector(&totals_[lane], total);
    }
  }

  void store() const {
    for (int lane = 0; lane < tile_.count; ++lane) {
      const RowTile::Row own = tile_.row(lane);
      float* const to =
          p_.output.as<float>() + p_.output_at(own.batch) + own.query * p_.output_row_stride;
      const bool is_void = p_.scoring.gives_zeros(totals_[lane]);
      const float factor = 1 / totals_[lane];
      for (int column = 0; column < p_.value_depth; ++column)
        to[column] = is_void ? 0 : sums_[column * rows + lane] * factor;
    }
  }

  const AttentionProblem& p_;
  RowTile tile_;
  Alignment alignment_;
  float* q_;  ///< This and the next two are [column or key, lane].
  float* sums_;
  float* scores_;
  std::array<float, rows> tops_;
  std::array<float, rows> totals_;
};

}  // namespace

template <int Vectors>
void run(const DirectAttention<Vectors>& kernel, const WorkItem& item) {
  LaneAttention<Vectors>(kernel, item).run();
}

namespace {
[[maybe_unused]] const bool has_direct_attention =
    register_kernels(KernelList<DirectAttention<1>, DirectAttention<2>>{});
}

}  // namespace syclone::gpu
