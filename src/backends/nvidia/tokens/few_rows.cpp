// Products of few rows on tensor cores, after Marlin (Frantar and others, 2024). The weights are
// the left factor of `mma`, and go from memory straight into registers: the order of k within a
// product is free, so each lane reads whole vectors of the matrix as it lies, and x is reordered to
// match. The first loads are under way before the kernel ahead of this one has ended.
#include "backends/nvidia/tokens/arrival.hpp"
#include "backends/nvidia/tokens/halves.hpp"
#include "backends/nvidia/tokens/kernels.hpp"
#include "backends/nvidia/tokens/row_stager.hpp"

namespace syclone::gpu {
namespace {

using nvidia::Fragment;
using nvidia::Words;

constexpr int group_warps = FewRowsSchedule::warps;
constexpr int group_threads = group_warps * 32;

template <class T, int Bits, int Groups>
class FewRowsGroup {
  using Kernel = FewRows<T, Bits, Groups>;
  static constexpr bool is_quantized = Bits < 16;
  static constexpr int octets = is_quantized ? 4 : 2;  ///< Runs of eight that a lane has in a step.
  static constexpr int step_depth = 4 * 8 * octets;
  static constexpr int vectors = Bits <= 4 ? 1 : 2;
  static constexpr int steps_ahead = Bits <= 4 ? 6 : 4;

  /// A lane's part of one row of weights, for one step.
  struct Slot {
    std::array<Words, vectors> words;
    std::uint32_t scale;
  };
  using Step = std::array<Slot, 2>;

 public:
  FewRowsGroup(const Kernel& kernel, const WorkItem& item)
      : problem_(kernel.problem),
        p_(problem_.projection),
        schedule_(problem_.schedule),
        item_(item) {
    std::uint32_t group = item.group();
    first_k_ = schedule_.parts.peel(group) * schedule_.group_depth();
    first_row_ = schedule_.row_groups.peel(group) * Kernel::rows;
    first_column_ = static_cast<int>(group) * columns();
    const int column =
        first_column_ + (warp_ >> schedule_.sharing_shift) * tile_columns() + item.lane() / 4;
    if (p_.is_gated()) {
      const int row = p_.weight_row(sycl::min(column, p_.n - 1));
      weight_rows_ = {row, row + ProjectionProblem::gate_group};
    } else {
      weight_rows_ = {sycl::min(column, p_.n - 1), sycl::min(column + 8, p_.n - 1)};
    }
  }

  void run() {
    float* const sums = item_.local<float>();
    T* const staged = reinterpret_cast<T*>(item_.local<std::byte>() + Kernel::sum_bytes);
    auto* const norm_scale = reinterpret_cast<float*>(staged + rows() * schedule_.x_stride());
    const int offset = (warp_ & ((1 << schedule_.sharing_shift) - 1)) * schedule_.warp_depth;
    const int first = first_k_ + offset;
    const int end = sycl::min(first + schedule_.warp_depth, p_.k);

    if (!problem_.has_fixed_weights) WorkItem::await_inputs();
#pragma nounroll
    for (int column = item_.thread() * 4; problem_.norm_scale != nullptr && column < p_.k;
         column += group_threads * 4)
      nvidia::AsyncCopier::copy(reinterpret_cast<Chunk*>(norm_scale + column),
                                problem_.norm_scale + column, true);
    nvidia::AsyncCopier::end_batch();

    std::array<Step, steps_ahead> steps;
#pragma unroll
    for (int index = 0; index < steps_ahead; ++index)
      steps[index] = fetch(first + index * step_depth, end);

    nvidia::AsyncCopier::wait<0>();
    if (problem_.has_fixed_weights) WorkItem::await_inputs();

    const Addends first_addends = fetch_addends(item_.thread());
    nvidia::RowStager<T, Bits>{problem_, item_,      warp_, first_row_, rows(),
                               first_k_, norm_scale, sums,  staged}
        .run();
    std::array<const T*, Groups> x;
#pragma unroll
    for (int group = 0; group < Groups; ++group)
      x[group] = staged +
                 sycl::min(group * 8 + item_.lane() / 4, rows() - 1) * schedule_.x_stride() +
                 item_.lane() % 4 * 8 - first_k_;
#pragma nounroll
    for (int k = first; k < end; k += steps_ahead * step_depth) {
#pragma unroll
      for (int index = 0; index < steps_ahead; ++index) {
        const int at = k + index * step_depth;
        if (at >= end) break;
        multiply(steps[index], x, at);
        if (const int next = at + steps_ahead * step_depth; next < end)
          steps[index] = fetch(next, end);
      }
    }
    spill(sums);
    item_.barrier();
    if (schedule_.parts.value() == 1 || gather_parts(sums)) finish(sums, first_addends);
  }

 private:
  /// Of the result. A gate makes one of two rows of the weights.
  [[nodiscard]] int tile_columns() const { return p_.is_gated() ? 8 : 16; }
  [[nodiscard]] int columns() const { return schedule_.tiles() * tile_columns(); }
  [[nodiscard]] int rows() const { return sycl::min(int{Kernel::rows}, p_.m - first_row_); }
  /// Where the lane's weights start within a step.
  [[nodiscard]] int lane_depth() const { return item_.lane() % 4 * (is_quantized ? 32 : 8); }

  [[nodiscard]] int block_at(int slot, std::uint32_t k) const {
    p_.quantized.block.peel(k);
    return weight_rows_[slot] * p_.quantized.blocks + static_cast<int>(k);
  }

  [[nodiscard]] const std::uint8_t* weights_at(int slot, std::uint32_t k) const {
    const auto* const weights = is_quantized ? p_.quantized.codes : p_.floats.as<std::uint8_t>();
    return weights + std::int64_t{weight_rows_[slot]} * problem_.weight_stride + k / 8 * Bits;
  }

  [[nodiscard]] Step fetch(int start, int end) const {
    const int k = start + lane_depth();
    Step step;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const std::uint8_t* const from = weights_at(slot, k);
      Slot& own = step[slot];
      if constexpr (Bits == 2) {
        const auto pair = k < end ? *reinterpret_cast<const std::uint64_t*>(from) : 0;
        own.words[0] = {static_cast<std::uint32_t>(pair), static_cast<std::uint32_t>(pair >> 32), 0,
                        0};
      } else {
        own.words[0] = nvidia::stream_weights(from, k < end);
      }
      if constexpr (Bits == 8) own.words[1] = nvidia::stream_weights(from + 16, k < end);
      if constexpr (Bits == 16) own.words[1] = nvidia::stream_weights(from + 64, k + 32 < end);
      if constexpr (is_quantized) {
        own.scale = 0;
        asm volatile("{.reg .pred p; setp.lt.s32 p, %2, %3; @p ld.global.L2::128B.u16 %0, [%1];}"
                     : "+r"(own.scale)
                     : "l"(p_.quantized.scales.as<T>() + block_at(slot, k)), "r"(k), "r"(end));
      }
    }
    return step;
  }

  /// One of a slot's runs of eight, as pairs.
  [[nodiscard]] static Words weights_of(const Slot& slot, int octet, std::uint32_t scale,
                                        std::uint32_t offset) {
    if constexpr (!is_quantized) {
      return slot.words[octet];
    } else {
      const std::uint32_t first = Bits == 8 ? slot.words[octet / 2 % vectors][octet % 2 * 2]
                                  : Bits == 4
                                      ? slot.words[0][octet]
                                      : nvidia::permute_bytes(slot.words[0][octet / 2], 0,
                                                              octet % 2 == 0 ? 0x4140 : 0x4342);
      Words pairs =
          nvidia::center_codes<T, Bits>(first, slot.words[octet / 2 % vectors][octet % 2 * 2 + 1]);
#pragma unroll
      for (std::uint32_t& pair : pairs) pair = nvidia::fma_pairs<T>(pair, scale, offset);
      return pairs;
    }
  }

  void multiply(const Step& step, const std::array<const T*, Groups>& x, int start) {
    std::array<std::uint32_t, 2> scales{};
    std::array<std::uint32_t, 2> offsets{};
    if constexpr (is_quantized) {
#pragma unroll
      for (int slot = 0; slot < 2; ++slot)
        scales[slot] = nvidia::low_halves(step[slot].scale, step[slot].scale);
      if (const int k = start + lane_depth(); p_.quantized.zeros && k < p_.k) {
#pragma unroll
        for (int slot = 0; slot < 2; ++slot) {
          const float shift =
              (1 << (Bits - 1)) - static_cast<float>(p_.quantized.zeros.as<T>()[block_at(slot, k)]);
          offsets[slot] = nvidia::fma_pairs<T>(nvidia::pack_pair<T>(shift, shift), scales[slot], 0);
        }
      }
    }
#pragma unroll
    for (int octet = 0; octet < octets; ++octet) {
      const Words upper = weights_of(step[0], octet, scales[0], offsets[0]);
      const Words lower = weights_of(step[1], octet, scales[1], offsets[1]);
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        const Words right = nvidia::load_words(x[group] + start + octet * 32);
#pragma unroll
        for (int half = 0; half < 4; half += 2)
          nvidia::mma<T>(sums_[Groups == 1 ? half / 2 : group],
                         {upper[half], lower[half], upper[half + 1], lower[half + 1]}, right[half],
                         right[half + 1]);
      }
    }
  }

  /// As [warp, row, 16].
  void spill(float* to) const {
#pragma unroll
    for (int index = 0; index < Groups * 4; ++index) {
      const int row = index / 4 * 8 + item_.lane() % 4 * 2 + index % 2;
      const float sum =
          Groups == 1 ? sums_[0][index % 4] + sums_[1][index % 4] : sums_[index / 4][index % 4];
      if (row < rows())
        to[(warp_ * Kernel::rows + row) * Kernel::sum_stride + index / 2 % 2 * 8 +
           item_.lane() / 4] = sum;
    }
  }

  /// Where the first of a tile's warps has put the sum for one of the work-group's rows of weights.
  [[nodiscard]] int sum_at(int row, int weight_row) const {
    return ((weight_row / 16 << schedule_.sharing_shift) * Kernel::rows + row) *
               Kernel::sum_stride +
           weight_row % 16;
  }

  [[nodiscard]] float total_of(const float* sums, int count) const {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < group_warps; ++warp)
      total += warp < count ? sums[warp * Kernel::rows * Kernel::sum_stride] : 0;
    return total;
  }

  /// The last work-group of a tile adds up all parts in their order, in the place of its first
  /// warp.
  [[nodiscard]] bool gather_parts(float* sums) const {
    const int shift = sycl::ctz(16 * schedule_.tiles());
    const int size = Kernel::rows << shift;
    std::uint32_t family = item_.group();
    schedule_.parts.peel(family);
    const auto for_own = [&](const auto& body) {
#pragma nounroll
      for (int index = item_.thread(); index < rows() << shift; index += group_threads)
        body(index, sums + sum_at(index >> shift, index & ((1 << shift) - 1)));
    };
    for_own([&](int index, const float* own) {
      problem_.partial_sums[item_.group() * size + index] =
          total_of(own, 1 << schedule_.sharing_shift);
    });
    if (!nvidia::arrives_last(item_, problem_.arrivals + family, schedule_.parts.value()))
      return false;
    for_own([&](int index, float* own) {
      float total = 0;
#pragma unroll 4
      for (int part = 0; part < schedule_.parts.value(); ++part)
        total += problem_.partial_sums[(family * schedule_.parts.value() + part) * size + index];
      *own = total;
    });
    item_.barrier();
    return true;
  }

  /// A result by its number in the work-group.
  struct Place {
    int row;
    int column;
  };

  [[nodiscard]] Place locate(int index) const {
    const int shift = sycl::ctz(columns());
    return {index >> shift, index & (columns() - 1)};
  }

  [[nodiscard]] bool exists(const Place& place) const {
    return place.row < rows() && first_column_ + place.column < p_.n;
  }
  [[nodiscard]] int position(const Place& place) const {
    return (first_row_ + place.row) * problem_.output_stride + first_column_ + place.column;
  }

  /// What is added last: the residual, and without a gate the bias. They are kept as they were
  /// loaded, so that nothing waits for them before the end.
  struct Addends {
    std::uint32_t residual = 0;
    float bias = 0;
  };

  [[nodiscard]] Addends fetch_addends(int index) const {
    const Place place = locate(index);
    Addends found;
    if (!exists(place)) return found;
    if (p_.residual.type == DType::float32) {
      if (p_.residual) found.residual = p_.residual.as<std::uint32_t>()[position(place)];
    } else if (p_.residual) {
      found.residual = p_.residual.as<std::uint16_t>()[position(place)];
    }
    if (p_.bias != nullptr && !p_.is_gated()) found.bias = p_.bias[first_column_ + place.column];
    return found;
  }

  [[nodiscard]] float sum_of(const Addends& addends) const {
    const DType type = p_.residual.type;
    const std::uint32_t bits = addends.residual;
    return addends.bias + (type == DType::float16
                               ? nvidia::widen_words<Float16>({Words{bits}})[0]
                               : sycl::bit_cast<float>(type == DType::float32 ? bits : bits << 16));
  }

  void finish(const float* sums, const Addends& first_addends) const {
    const int count = schedule_.parts.value() == 1 ? 1 << schedule_.sharing_shift : 1;
#pragma nounroll
    for (int index = item_.thread(); index < rows() * columns(); index += group_threads) {
      const Place place = locate(index);
      if (!exists(place)) continue;
      const auto total = [&](int at) {
        return total_of(sums + sum_at(place.row, at), count) * problem_.scale;
      };
      float y = sum_of(index < group_threads ? first_addends : fetch_addends(index));
      if (p_.is_gated()) {
        const int at = place.column / 8 * 16 + place.column % 8;
        const float* const bias =
            p_.bias != nullptr ? p_.bias + p_.weight_row(first_column_ + place.column) : nullptr;
        y += Activation{p_.gate}(total(at) + (bias != nullptr ? *bias : 0)) *
             (total(at + 8) + (bias != nullptr ? bias[ProjectionProblem::gate_group] : 0));
      } else {
        y = problem_.activation(y + total(place.column));
      }
      store_run(p_.output, position(place), Floats<1>{{y}});
    }
  }

  const FewRowsProblem& problem_;
  const ProjectionProblem& p_;
  const FewRowsSchedule& schedule_;
  const WorkItem& item_;
  int warp_ = nvidia::uniform(item_.sub_group());
  int first_k_;
  int first_row_;
  int first_column_;
  std::array<int, 2> weight_rows_;  ///< The lane's upper and lower one.

  /// For each group of rows. A single group uses both in turn, so that its products overlap.
  std::array<Fragment, 2> sums_{};
};

template <class T, int Bits>
using FewRowsKernels = KernelList<FewRows<T, Bits, 1>, FewRows<T, Bits, 2>>;

}  // namespace

template <class T, int Bits, int Groups>
void run(const FewRows<T, Bits, Groups>& kernel, const WorkItem& item) {
  FewRowsGroup<T, Bits, Groups>(kernel, item).run();
}

namespace {
[[maybe_unused]] const bool has_few_rows_kernels =
    register_kernels(FewRowsKernels<Float16, 16>{}) &&
    register_kernels(FewRowsKernels<Float16, 8>{}) &&
    register_kernels(FewRowsKernels<Float16, 4>{}) &&
    register_kernels(FewRowsKernels<Float16, 2>{}) &&
    register_kernels(FewRowsKernels<BFloat16, 16>{}) &&
    register_kernels(FewRowsKernels<BFloat16, 4>{});
}

}  // namespace syclone::gpu
