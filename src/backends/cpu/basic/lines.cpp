#include "backends/cpu/basic/lines.hpp"

#include <array>
#include <bit>

#include "backends/cpu/units.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/lines.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// An item of a `Stripped` kernel.
struct Strip {
  template <class Kernel>
  Strip(const Kernel& kernel, std::int64_t item) {
    const auto& p = kernel.problem;
    const std::int64_t strips = ceil_div(p.inner, Kernel::strip);
    const std::int64_t column = item % strips * Kernel::strip;
    input = item / strips * p.length * p.inner + column;
    output = item / strips * p.inner + column;
    width = std::min<std::int64_t>(Kernel::strip, p.inner - column);
  }

  std::int64_t input;
  std::int64_t output;  ///< Where the axis has an extent of one.
  std::int64_t width;
};

template <class T>
using StripOf = std::array<T, Scan::strip>;

/// Scans several rows together, as each step must wait for the one before it in its own row.
template <Fn F, int Rows, class T>
void scan_rows(const ScanProblem& p, std::int64_t row) {
  const std::int64_t length = p.length;
  const T* const x = p.input.as<T>() + row * length;
  T* const y = p.output.as<T>() + row * length;
  const std::int64_t lag = p.exclusive ? 1 : 0;
  std::array<T, Rows> totals;
  for (int each = 0; each < Rows; ++each) y[each * length] = totals[each] = neutral_element<T>(F);
  for (std::int64_t step = 0; step < length - lag; ++step) {
    HWY_UNROLL(4)
    for (int each = 0; each < Rows; ++each) {
      const T value = x[each * length + step];
      totals[each] = F == Fn::mul ? totals[each] * value : totals[each] + value;
      y[each * length + step + lag] = totals[each];
    }
    if (HWY_UNLIKELY(step % 65536 == 65535)) poll_interrupt();
  }
}

template <Fn F, class T>
void scan_items(const Scan& kernel, std::int64_t task) {
  const ScanProblem& p = kernel.problem;
  const std::int64_t end = kernel.chunks.end(task);
  std::int64_t item = kernel.chunks.begin(task);
  if (p.inner == 1) {
    using Total = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;
    for (; item + 4 <= end; item += 4) scan_rows<F, 4, Total>(p, item);
    for (; item < end; ++item) scan_rows<F, 1, Total>(p, item);
  }
  for (; item < end; ++item) {
    const Strip strip(kernel, item);
    StripOf<T> totals;
    totals.fill(neutral_element<T>(F));
    for (std::int64_t step = 0; step < p.length; ++step) {
      const std::int64_t start = strip.input + step * p.inner;
      if (strip.width < p.inner) {  // The processor does not follow a strip from row to row.
        prefetch(p.input.as<T>() + start + 2 * p.inner, strip.width);
        prefetch(p.output.as<T>() + start + 2 * p.inner, strip.width);
      }
      for_each_vector<T>(
          strip.width, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
            const auto before = load(&totals[index]);
            const auto after = apply<F>(before, load(p.input.as<T>() + start + index, count));
            store(after, &totals[index]);
            store(p.exclusive ? before : after, p.output.as<T>() + start + index, count);
          });
      if (step % 65536 == 65535) poll_interrupt();
    }
  }
}

void run_scan(const Scan& kernel, std::int64_t task) {
  visit_number(kernel.problem.input.type, [&]<class T>(T) HWY_ATTR {
    (kernel.problem.fn == Fn::mul ? scan_items<Fn::mul, T> : scan_items<Fn::add, T>)(kernel, task);
  });
}

/// Of a row that is not empty.
template <Fn F, class T>
HWY_INLINE T fold_line(const T* x, std::int64_t length) {
  constexpr hn::ScalableTag<T> d;
  constexpr T neutral = neutral_element<T>(F);
  std::array<hn::Vec<decltype(d)>, 4> totals;
  totals.fill(hn::Set(d, neutral));
  std::int64_t index = 0;
  for (; index + 4 * lanes_of<T> <= length; index += 4 * lanes_of<T>) {
    HWY_UNROLL(4)
    for (int part = 0; part < 4; ++part)
      totals[part] = apply<F>(totals[part], load(x + index + part * lanes_of<T>));
  }
  auto total = apply<F>(apply<F>(totals[0], totals[1]), apply<F>(totals[2], totals[3]));
  for (; index < length; index += lanes_of<T>)
    total = apply<F>(total, load(x + index, length - index, neutral));
  return fold_lanes<F>(total);
}

template <Fn F, class T>
void fold_items(const Fold& kernel, std::int64_t task) {
  const ReduceProblem& p = kernel.problem;
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    if (p.inner == 1) {
      p.output.as<T>()[item] = fold_line<F>(p.input.as<T>() + item * p.length, p.length);
      continue;
    }
    const Strip strip(kernel, item);
    StripOf<T> totals;
    totals.fill(neutral_element<T>(F));
    for (std::int64_t step = 0; step < p.length; ++step) {
      const T* const x = p.input.as<T>() + strip.input + step * p.inner;
      for_each_vector<T>(
          strip.width, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
            store(apply<F>(load(&totals[index]), load(x + index, count)), &totals[index]);
          });
    }
    std::copy_n(totals.begin(), strip.width, p.output.as<T>() + strip.output);
  }
}

void run_fold(const Fold& kernel, std::int64_t task) {
  visit_number(kernel.problem.input.type, [&]<class T>(T) HWY_ATTR {
    if constexpr (!std::is_same_v<T, float>) {
      switch (kernel.problem.fn) {
        case Fn::add: return fold_items<Fn::add, T>(kernel, task);
        case Fn::mul: return fold_items<Fn::mul, T>(kernel, task);
        case Fn::maximum: return fold_items<Fn::maximum, T>(kernel, task);
        default: return fold_items<Fn::minimum, T>(kernel, task);
      }
    }
  });
}

template <class V>
HWY_INLINE auto is_extreme(V x, V extreme) {
  if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return hn::Eq(x, extreme);
  } else {
    return hn::Or(hn::Eq(x, extreme), hn::IsNaN(x));
  }
}

template <Fn F, class T>
HWY_INLINE std::int64_t find_in_line(const T* x, std::int64_t length, bool last) {
  constexpr hn::ScalableTag<T> d;
  const auto extreme = hn::Set(d, fold_line<F>(x, length));
  const std::int64_t step = last ? -lanes_of<T> : lanes_of<T>;
  // The bounds hold even if a caller changes the input during the run.
  for (std::int64_t index = last ? (length - 1) / lanes_of<T> * lanes_of<T> : 0;
       0 <= index && index < length; index += step) {
    const auto found = hn::And(is_extreme(load(x + index, length - index), extreme),
                               hn::FirstN(d, length - index));
    if (hn::AllFalse(d, found)) continue;
    return index + static_cast<std::int64_t>(last ? hn::FindKnownLastTrue(d, found)
                                                  : hn::FindKnownFirstTrue(d, found));
  }
  return 0;
}

template <Fn F, class T>
void find_items(const FindExtreme& kernel, std::int64_t task) {
  using Place = hwy::MakeSigned<T>;
  constexpr hn::ScalableTag<Place> d;
  const ReduceProblem& p = kernel.problem;
  auto* const output = p.output.as<std::int64_t>();
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    if (p.inner == 1) {
      output[item] = find_in_line<F>(p.input.as<T>() + item * p.length, p.length, kernel.last);
      continue;
    }
    // Going towards the preferred end, each element that is at least as extreme takes over.
    const Strip strip(kernel, item);
    StripOf<T> extremes;
    StripOf<Place> places{};
    extremes.fill(neutral_element<T>(F));
    for (std::int64_t turn = 0; turn < p.length; ++turn) {
      const std::int64_t step = kernel.last ? turn : p.length - 1 - turn;
      const T* const x = p.input.as<T>() + strip.input + step * p.inner;
      for_each_vector<T>(strip.width,
                         [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
                           const auto value = load(x + index, count);
                           const auto extreme = apply<F>(load(&extremes[index]), value);
                           store(extreme, &extremes[index]);
                           store(hn::IfThenElse(hn::RebindMask(d, is_extreme(value, extreme)),
                                                hn::Set(d, step), load(&places[index])),
                                 &places[index]);
                         });
    }
    std::copy_n(places.begin(), strip.width, output + strip.output);
  }
}

void run_find_extreme(const FindExtreme& kernel, std::int64_t task) {
  visit_number(kernel.problem.input.type, [&]<class T>(T) HWY_ATTR {
    (kernel.problem.fn == Fn::maximum ? find_items<Fn::maximum, T>
                                      : find_items<Fn::minimum, T>)(kernel, task);
  });
}

/// One bit for each element of a block.
HWY_INLINE std::uint64_t read_block(const std::uint8_t* mask, std::int64_t size,
                                    std::int64_t block) {
  constexpr hn::ScalableTag<std::uint8_t> d;
  const std::int64_t first = block * portable::mask_block;
  std::uint64_t bits = 0;
  for (std::int64_t bit = 0; bit < portable::mask_block && first + bit < size;
       bit += lanes_of<std::uint8_t>)
    bits |= hn::BitsFromMask(d, hn::Ne(load(mask + first + bit, size - first - bit), hn::Zero(d)))
            << bit;
  return bits;
}

void run_count_true(const CountTrue& kernel, std::int64_t task) {
  const portable::CountTrue p = kernel.problem;
  for (auto block = kernel.chunks.begin(task); block < kernel.chunks.end(task); ++block)
    p.counts[block] = std::popcount(read_block(p.mask, p.size, block));
}

void run_locate_true(const LocateTrue& kernel, std::int64_t task) {
  const portable::LocateTrue p = kernel.problem;
  for (auto block = kernel.chunks.begin(task); block < kernel.chunks.end(task); ++block) {
    std::int64_t place = p.starts[block];
    for (auto bits = read_block(p.mask, p.size, block); bits != 0 && place < p.total;
         bits &= bits - 1)
      p.write(static_cast<std::uint32_t>(block * portable::mask_block + std::countr_zero(bits)),
              place++);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_scan);
HWY_EXPORT(run_fold);
HWY_EXPORT(run_find_extreme);
HWY_EXPORT(run_count_true);
HWY_EXPORT(run_locate_true);

void Scan::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_scan)(*this, task); }
void Fold::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_fold)(*this, task); }
void FindExtreme::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_find_extreme)(*this, task);
}
void CountTrue::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_count_true)(*this, task); }
void LocateTrue::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_locate_true)(*this, task);
}

}  // namespace syclone::cpu
#endif
