// Attention for a few rows at a time. In a round, each work-item scores one key for all of them,
// and then several work-items read each row of values together.
#include <array>
#include <limits>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/row_tile.hpp"
#include "backends/gpu/kernels/team.hpp"

namespace syclone::gpu {
namespace {

template <int Rows>
class RowAttention {
 public:
  RowAttention(const AttendRows<Rows>& kernel, const WorkItem& item)
      : p_(kernel.problem),
        splits_(kernel.tiles.splits),
        item_(item),
        team_(Team::whole_group(item)),
        tile_(p_, kernel.tiles, Rows, item.group_from_end()),
        alignment_(p_.align(tile_.first_batch)),
        weights_(item.local<float>() + group_size),
        parts_(weights_ + Rows * group_size),
        q_(parts_ + group_size * width),
        slices_(group_size / (p_.value_depth / width)) {}

  void run() {
    const int thread = item_.thread();
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const RowTile::Row own = tile_.row(row);
      if (thread * width < p_.depth)
        store_run(q_ + row * p_.depth + thread * width,
                  load_run<width>(p_.q.data, row_at(p_.q, own.batch, own.query) + thread * width));
      tops_[row] = tile_.split == 0 ? p_.sink(own.batch) : -infinity;
      totals_[row] = thread == 0 && tops_[row] != -infinity ? 1 : 0;
    }
    item_.barrier();
    const KeyRange keys =
        splits_.share(tile_.seen(p_.scoring, alignment_), tile_.split, group_size);
    for (int first = keys.first; first < keys.end; first += group_size) {
      weigh(first + thread, keys.end);
      item_.barrier();
      add_values(first, sycl::min(int{group_size}, keys.end - first));
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row) store(row);
  }

 private:
  static constexpr int group_size = AttendRows<Rows>::group_size;
  static constexpr int width = AttendRows<Rows>::part_width;
  static constexpr float infinity = std::numeric_limits<float>::infinity();
  using Part = Floats<width>;

  void weigh(int key, int end) {
    std::array<float, Rows> products{};
    visit_float(p_.k.data.type, [&]<class Stored>(Stored) {
      const Stored* const k =
          p_.k.data.as<Stored>() + row_at(p_.k, tile_.first_batch, sycl::min(key, end - 1));
#pragma unroll 4
      for (int column = 0; column < p_.depth; column += width) {
        const Part part = load_run<width>(k + column);
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
          const Part q = load_run<width>(q_ + row * p_.depth + column);
#pragma unroll
          for (int lane = 0; lane < width; ++lane)
            products[row] = sycl::fma(q[lane], part[lane], products[row]);
        }
      }
    });
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const RowTile::Row own = tile_.row(row);
      const KeyRange seen = alignment_.seen_by(p_.scoring, own.query, own.query);
      const bool is_seen = seen.first <= key && key < sycl::min(seen.end, end);
      const float x = is_seen ? final_score(p_.scoring, row_if(p_.bias, own), row_if(p_.mask, own),
                                            key, products[row])
                              : -infinity;
      const float top = greater(tops_[row], team_.fold(Fn::maximum, x));
      // While all scores are minus infinity, their weights are zero and later keys may count.
      const float shift = top == -infinity ? 0 : top;
      const float decay = sycl::exp(tops_[row] - shift);
      const float weight = weights_[item_.thread() * Rows + row] = sycl::exp(x - shift);
      tops_[row] = top;
      totals_[row] = totals_[row] * decay + weight;
#pragma unroll
      for (float& sum : sums_[row]) sum *= decay;
    }
  }

  /// A work-item has the same part of every `slices_`th row, with several loads in flight.
  void add_values(int first, int count) {
    constexpr int in_flight = 4;
    const int slice = item_.thread() / (p_.value_depth / width);
    if (slice >= slices_) return;
    visit_float(p_.v.data.type, [&]<class Stored>(Stored) {
      const Stored* const v = p_.v.data.as<Stored>() + row_at(p_.v, tile_.first_batch, first) +
                              item_.thread() * width - slice * p_.value_depth;
#pragma nounroll
      for (int key = slice; key < count; key += in_flight * slices_) {
        std::array<Part, in_flight> loaded;
#pragma unroll
        for (int index = 0; index < in_flight; ++index)
          loaded[index] =
              load_run<width>(v + sycl::min(key + index * slices_, count - 1) * p_.v.row_stride);
#pragma unroll
        for (int index = 0; index < in_flight; ++index) {
          if (key + index * slices_ >= count) continue;
#pragma unroll
          for (int at = 0; at < Rows * width; ++at) {
            float& sum = sums_[at / width][at % width];
            sum = sycl::fma(weights_[(key + index * slices_) * Rows + at / width],
                            loaded[index][at % width], sum);
          }
        }
      }
    });
  }

  void store(int row) const {
    item_.barrier();
    store_run(parts_ + item_.thread() * width, sums_[row]);
    const float total = team_.fold(Fn::add, totals_[row]);
    if (row >= tile_.count) return;
    const RowTile::Row own = tile_.row(row);
    float* const part =
        splits_.count > 1
            ? splits_.part(std::int64_t{own.batch} * p_.queries + own.query, tile_.split)
            : nullptr;
    for (int column = item_.thread(); column < p_.value_depth; column += group_size) {
      float sum = 0;
      for (int slice = 0; slice < slices_; ++slice) sum += parts_[slice * p_.value_depth + column];
      if (part != nullptr) {
        part[column] = sum;
      } else {
        store_run(p_.output, p_.output_at(own.batch) + own.query * p_.output_row_stride + column,
                  Floats<1>{{p_.scoring.gives_zeros(total) ? 0 : sum / total}});
      }
    }
    if (part != nullptr && item_.thread() == 0)
      store_run(part + p_.value_depth, Floats<2>{{tops_[row], total}});
  }

  const AttentionProblem& p_;
  const AttentionSplits& splits_;
  const WorkItem& item_;
  Team team_;
  RowTile tile_;
  Alignment alignment_;
  float* weights_;
  float* parts_;
  float* q_;
  int slices_;
  std::array<float, Rows> tops_;
  std::array<float, Rows> totals_;
  std::array<Part, Rows> sums_{};
};

}  // namespace

template <int Rows>
void run(const AttendRows<Rows>& kernel, const WorkItem& item) {
  RowAttention<Rows>(kernel, item).run();
}

namespace {
[[maybe_unused]] const bool has_attention_kernels =
    register_kernels(KernelList<AttendRows<1>, AttendRows<4>>{});
}

}  // namespace syclone::gpu
