#include "backends/gpu/primitives/selection.hpp"

#include <limits>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/primitives/atomic.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::gpu {
namespace {

/// Whether `update` replaces `held`. Unlike `<`, it orders any two floats that are not both NaN.
bool replaces(Fn fn, float update, float held) {
  if (sycl::isnan(update) || sycl::isnan(held)) return !sycl::isnan(held);
  const bool is_less = update < held || (update == held && sycl::signbit(update));
  return sycl::bit_cast<std::uint32_t>(update) != sycl::bit_cast<std::uint32_t>(held) &&
         is_less == (fn == Fn::minimum);
}

/// Of the bytes from `begin`, which is aligned, up to `end`, at most a block further.
int count_true(const std::uint8_t* mask, std::int64_t begin, std::int64_t end, std::int64_t size) {
  constexpr int word_bytes = sizeof(std::uint32_t);
  int found = 0;
  if (size - begin < portable::mask_block) {
    for (std::int64_t at = begin; at < end; ++at) found += mask[at] != 0 ? 1 : 0;
    return found;
  }
  const auto block =
      *reinterpret_cast<const Run<std::uint32_t, portable::mask_block / word_bytes>*>(mask + begin);
  int left = static_cast<int>(end - begin);
#pragma unroll
  for (const std::uint32_t word : block) {
    const std::uint32_t truths = (((word & 0x7F7F7F7F) + 0x7F7F7F7F) | word) & 0x80808080;
    const std::uint32_t wanted = left >= word_bytes ? ~0U : (1U << 8 * std::max(left, 0)) - 1;
    found += static_cast<int>(sycl::popcount(truths & wanted));
    left -= word_bytes;
  }
  return found;
}

}  // namespace

void run(const ClaimRows& p, const WorkItem& item) {
  const std::uint32_t term = item.index();
  if (term >= p.terms) return;
  std::int64_t position = p.data_at(term);
  if (!p.lookup.advance(p.tuple_at(term), position)) return;
  auto row = static_cast<std::uint32_t>(position);
  p.columns.peel(row);
  GlobalAtomic<std::int32_t>(p.winners[row]).fetch_max(to_int32(term));
}

void run(const TakeWinners& p, const WorkItem& item) {
  const std::uint32_t index = item.index();
  if (index >= p.units) return;
  std::uint32_t row = index;
  const std::int32_t column = p.row_units.peel(row);
  const std::int64_t winner = p.winners[row];
  const auto move = [&]<class Unit>(Unit) {
    static_cast<Unit*>(p.output)[index] =
        *(winner < 0 ? static_cast<const Unit*>(p.table) + index
                     : static_cast<const Unit*>(p.terms) + winner * p.row_units.value() + column);
  };
  switch (p.width) {
    case 1: return move(std::uint8_t{});
    case 2: return move(std::uint16_t{});
    case 4: return move(std::uint32_t{});
    case 8: return move(std::uint64_t{});
    default: return move(Chunk{});
  }
}

template <class T>
void run(const FoldAtomically<T>& p, const WorkItem& item) {
  const std::uint32_t index = item.index();
  if (index >= p.size) return;
  const T update = p.updates[index];
  std::int64_t position = p.data_at(index);
  if (!p.lookup.advance(p.tuple_at(index), position)) return;
  if constexpr (std::is_integral_v<T>) {
    const GlobalAtomic<T> total(p.data[position]);
    if (p.fn == Fn::add) {
      total.fetch_add(update);
    } else if (p.fn == Fn::maximum) {
      total.fetch_max(update);
    } else {
      total.fetch_min(update);
    }
  } else {
    // All NaNs become one, or it would show which came first.
    const auto bits = sycl::bit_cast<std::uint32_t>(
        sycl::isnan(update) ? std::numeric_limits<float>::quiet_NaN() : update);
    const GlobalAtomic<std::uint32_t> total(reinterpret_cast<std::uint32_t*>(p.data)[position]);
    for (std::uint32_t held = total.load(); replaces(p.fn, update, sycl::bit_cast<float>(held)) &&
                                            !total.compare_exchange_strong(held, bits);) {
    }
  }
}

void run(const CountTrue& kernel, const WorkItem& item) {
  const portable::CountTrue& p = kernel.p;
  const std::uint32_t block = item.index();
  if (block >= p.count) return;
  const std::int64_t begin = block * portable::mask_block;
  p.counts[block] =
      count_true(p.mask, begin, std::min(begin + portable::mask_block, p.size), p.size);
}

void run(const LocateTrue& kernel, const WorkItem& item) {
  const portable::LocateTrue& p = kernel.p;
  const std::uint32_t position = item.index();
  if (position >= p.size || p.mask[position] == 0) return;
  const std::int64_t block = position / portable::mask_block;
  const std::int64_t place =
      p.starts[block] + count_true(p.mask, block * portable::mask_block, position, p.size);
  if (place < p.total) p.write(position, place);
}

namespace {
[[maybe_unused]] const bool has_selection_kernels = register_kernels(
    KernelList<ClaimRows, TakeWinners, FoldAtomically<float>, FoldAtomically<std::int32_t>,
               FoldAtomically<std::int64_t>, CountTrue, LocateTrue>{});
}

}  // namespace syclone::gpu
