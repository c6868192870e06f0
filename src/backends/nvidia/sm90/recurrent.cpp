// Recurrent layers whose weights stay in the registers of a cluster.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/recurrent_steps.hpp"
#include "backends/nvidia/sm90/recurrent.hpp"
#include "backends/nvidia/sm90/tma.hpp"
#include "backends/nvidia/sm90/wgmma.hpp"

namespace syclone::gpu {
namespace {

/// A warp multiplies sixteen rows of weights by all sequences, and runs the cell for one sequence.
/// With one sum for each unit, four warps share each row's k.
///
/// A group cannot get two steps ahead, as it needs what all others send. So two left factors are
/// enough, each with a barrier that counts the bytes that arrive.
template <class T>
class ClusterExchange {
 public:
  using Kernel = HopperRecur<T>;

  ClusterExchange(const Kernel& kernel, const WorkItem& item, int rank, int sequences)
      : kernel_(kernel),
        item_(item),
        memory_(nvidia::shared_address(item.local_memory)),
        rank_(rank),
        sequences_(sequences),
        warp_(item.thread() / 32),
        lane_(item.thread() % 32) {
    const int sums = count_sums(kernel.phase);
    const int spans = kernel.passed() * kernel.cluster();
    const int share = sums == 1 ? ceil_div(spans, 4) : spans;
    first_span_ = sums == 1 ? warp_ / 2 * share : 0;
    spans_ = sums == 1 || warp_ / 2 < sums ? sycl::clamp(spans - first_span_, 0, share) : 0;

    const int row = ((sums == 1 ? 0 : warp_ / 2) * kernel.cluster() + rank) * Kernel::group_units +
                    warp_ % 2 * 16 + lane_ / 4;
    const Chunk* from = static_cast<const Chunk*>(kernel.weights) +
                        (row * spans + first_span_) * span_chunks + lane_ % 4;
#pragma unroll
    for (int span = 0; span < max_spans; ++span) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        weights_[span][half] =
            span < spans_ ? from[(half * 8 * spans + span) * span_chunks] : Chunk{};
      }
    }
    if (item.thread() == 0) {
      arrival(0).initialize(1);
      arrival(1).initialize(1);
      hopper::Barrier::publish_initialized();
    }
    hopper::sync_cluster();
  }

  void send(int step, int index, float value) const {
    if (warp_ >= sequences_ || step == kernel_.steps()) return;
    const auto group = item_.item.get_sub_group();
    const std::uint32_t pair =
        nvidia::narrow<T>({value, sycl::permute_group_by_xor(group, value, 1)}, {})[0];
    Chunk chunk;
#pragma unroll
    for (int word = 0; word < 4; ++word)
      chunk.words[word] = sycl::select_from_group(group, pair, lane_ % 4 * 8 + word * 2);
    const std::uint32_t to =
        left(step, warp_) +
        ((index * kernel_.cluster() + rank_) * span_chunks + lane_ % 4) * vector_bytes;
    for (int other = lane_ / 4; other < kernel_.cluster(); other += 8)
      hopper::send_chunk(other, to, chunk.words, arrival(step));
  }

  template <int Count>
  [[nodiscard]] std::array<float, Count> multiply(int step) const {
    if (item_.thread() == 0) {
      arrival(step).arrive_and_expect(sequences_ * kernel_.passed() * kernel_.cluster() *
                                      span_chunks * vector_bytes);
    }
    arrival(step).wait(step / 2 % 2);

    // Both factors take a lane's eight values of k as they lie, which only reorders the sum.
    const Chunk* from = hopper::local<Chunk>(left(step, sycl::min(lane_ / 4, sequences_ - 1))) +
                        first_span_ * span_chunks + lane_ % 4;
    std::array<nvidia::Fragment, 4> parts{};
#pragma unroll
    for (int first = 0; first < max_spans; first += 2) {
      if (first >= spans_) break;
#pragma unroll
      for (int span = first; span < first + 2; ++span) {
        const auto right = (span < spans_ ? from[span * span_chunks] : Chunk{}).words;
        const auto& upper = weights_[span][0].words;
        const auto& lower = weights_[span][1].words;
#pragma unroll
        for (int word = 0; word < 4; word += 2) {
          nvidia::mma<T>(parts[span % 2 * 2 + word / 2],
                         {upper[word], lower[word], upper[word + 1], lower[word + 1]}, right[word],
                         right[word + 1]);
        }
      }
    }

    float* const shared = hopper::local<float>(sums_address());
    const auto place = [](int slot, int sequence, int unit) {
      return (slot * Kernel::sequences + sequence) * Kernel::sum_stride + unit;
    };
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      shared[place(warp_ / 2, lane_ % 4 * 2 + at % 2, warp_ % 2 * 16 + at / 2 * 8 + lane_ / 4)] =
          (parts[0][at] + parts[1][at]) + (parts[2][at] + parts[3][at]);
    }
    item_.barrier();
    // A warp that sends nothing would not hold up the next step's writes.
    std::array<float, Count> sums{};
    if (warp_ >= sequences_) return sums;
#pragma unroll
    for (int slot = 0; slot < (Count == 1 ? 4 : Count); ++slot)
      sums[Count == 1 ? 0 : slot] += shared[place(slot, warp_, lane_)];
    return sums;
  }

 private:
  static constexpr int span_chunks = Kernel::group_units * sizeof(T) / vector_bytes;
  static constexpr int max_spans = Kernel::max_cluster;

  [[nodiscard]] std::uint32_t left(int step, int sequence) const {
    return memory_ + (step % 2 * Kernel::sequences + sequence) * kernel_.left_bytes();
  }
  [[nodiscard]] std::uint32_t sums_address() const {
    return memory_ + 2 * Kernel::sequences * kernel_.left_bytes();
  }
  [[nodiscard]] hopper::Barrier arrival(int step) const {
    return {sums_address() + Kernel::sum_bytes + step % 2 * 8};
  }

  const Kernel& kernel_;
  const WorkItem& item_;
  std::uint32_t memory_;
  int rank_;
  int sequences_;
  int warp_;
  int lane_;
  int first_span_;  ///< A span is one group's part of k.
  int spans_;
  std::array<std::array<Chunk, 2>, max_spans> weights_;
};

}  // namespace

template <class T>
void run(const HopperRecur<T>& kernel, const WorkItem& item) {
  using Kernel = HopperRecur<T>;
  const int rank = static_cast<int>(item.group()) % kernel.cluster();
  const int first = static_cast<int>(item.group()) / kernel.cluster() * Kernel::sequences;
  ClusterExchange<T> exchange(kernel, item, rank,
                              sycl::min(Kernel::sequences, kernel.cell.batch - first));
  CellProblem cell = kernel.cell;  // With the type known, a step's loads all start together.
  cell.stored = std::is_same_v<T, Float16> ? DType::float16 : DType::bfloat16;
  run_steps(kernel, cell, exchange, first + item.thread() / 32,
            rank * Kernel::group_units + item.thread() % 32);
  hopper::sync_cluster();
}

namespace {
[[maybe_unused]] const bool has_recurrent_kernels =
    register_kernels(KernelList<HopperRecur<Float16>, HopperRecur<BFloat16>>{});
}

}  // namespace syclone::gpu
