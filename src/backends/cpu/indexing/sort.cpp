#include "backends/cpu/indexing/sort.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/units.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/sort.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using KeyOf = hwy::MakeSigned<T>;

/// Integers in the order of the numbers, or with `flip` of -1 in the opposite one. NaN is largest.
template <class V, class Key = KeyOf<hn::TFromV<V>>>
HWY_INLINE auto to_keys(V x, KeyOf<hn::TFromV<V>> flip) {
  constexpr hn::RebindToSigned<hn::DFromV<V>> d;
  auto keys = hn::BitCast(d, x);
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    const auto size = hn::BitCast(d, hn::Abs(x));
    keys =
        hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(x)), hn::Set(d, std::numeric_limits<Key>::max()),
                       hn::IfNegativeThenElse(keys, hn::Neg(size), size));
  }
  return hn::Xor(keys, hn::Set(d, flip));
}

/// Keys with their positions, which rise until they are sorted. That keeps every step stable.
template <class Key>
class Candidates {
 public:
  Candidates(std::byte* memory, std::int64_t capacity) {
    const std::int64_t room = round_up(capacity + key_margin, 16);
    keys_ = reinterpret_cast<Key*>(memory);
    spare_keys_ = keys_ + room;
    positions_ = reinterpret_cast<std::int32_t*>(spare_keys_ + room);
    spare_positions_ = positions_ + room;
  }

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const std::int32_t* positions() const { return positions_; }
  void clear() { size_ = 0; }

  template <class T>
  void assign(const T* values, std::int64_t count, Key flip) {
    for_each_vector<T>(count, [&](std::int64_t index, std::int64_t filled) SYCLONE_INLINE_LAMBDA {
      store(to_keys(load(values + index, filled), flip), keys_ + index);
    });
    for (std::int64_t index = 0; index < count; index += lanes)
      store(hn::Iota(int_tag, index), positions_ + index);
    size_ = count;
  }

  /// Appends the chosen lanes of a vector of keys, which begins at the position `first`.
  template <class V, class Mask>
  HWY_INLINE void append(V keys, Mask chosen, std::int64_t first) {
    std::uint64_t bits = hn::BitsFromMask(hn::DFromV<V>(), chosen);
    if (bits == 0) return;
    std::array<Key, lanes_of<Key>> stored;
    store(keys, stored.data());
    for (; bits != 0; bits &= bits - 1) {
      keys_[size_] = stored[std::countr_zero(bits)];
      positions_[size_++] = static_cast<std::int32_t>(first + std::countr_zero(bits));
    }
  }

  /// Leaves the `keep` least, and gives the greatest of them.
  Key prune(std::int64_t keep) {
    const Key last = find_key(keep);
    std::int64_t ties = keep - count_below(last);
    std::int64_t kept = 0;
    for (std::int64_t index = 0; index < size_; ++index) {
      const Key key = keys_[index];
      keys_[kept] = key;
      positions_[kept] = positions_[index];
      ties -= key == last;
      kept += (key < last) | ((key == last) & (ties >= 0));
    }
    size_ = keep;
    return last;
  }

  void sort() {
    constexpr std::int64_t few = 32 * lanes_of<Key>;
    size_ <= few ? sort_by_counting() : sort_by_digits();
  }

 private:
  using Bits = std::make_unsigned_t<Key>;
  static constexpr hn::ScalableTag<Key> d{};
  static constexpr Key greatest = std::numeric_limits<Key>::max();

  /// Fills the last vector up with keys that precede none.
  void pad() { store(hn::Set(d, greatest), keys_ + size_); }

  std::int64_t count_below(Key bound) {
    pad();
    auto count = hn::Zero(d);
    for (std::int64_t index = 0; index < size_; index += lanes_of<Key>)
      count = hn::Sub(count, hn::VecFromMask(d, hn::Lt(load(keys_ + index), hn::Set(d, bound))));
    return hn::ReduceSum(d, count);
  }

  [[nodiscard]] std::pair<Key, Key> bounds() const {
    auto least = hn::Set(d, keys_[0]);
    auto most = least;
    for_each_vector<Key>(size_, [&](std::int64_t index, std::int64_t filled) SYCLONE_INLINE_LAMBDA {
      least = hn::Min(least, load(keys_ + index, filled, keys_[0]));
      most = hn::Max(most, load(keys_ + index, filled, keys_[0]));
    });
    return {hn::ReduceMin(d, least), hn::ReduceMax(d, most)};
  }

  /// The key of this rank, counted from one. Bisection has no branch that is hard to predict.
  Key find_key(std::int64_t rank) {
    auto [low, high] = bounds();
    while (low < high) {
      const Key middle = std::midpoint(high, low);
      const bool is_past = count_below(middle) >= rank;
      high = is_past ? middle - 1 : high;
      low = is_past ? low : middle;
      if (size_ > 1 << 16) poll_interrupt();
    }
    return low;
  }

  /// Each key's place is the number of those that precede it.
  void sort_by_counting() {
    pad();
    const auto truths = [](auto mask) SYCLONE_INLINE_LAMBDA { return hn::VecFromMask(d, mask); };
    for (std::int64_t first = 0; first < size_; first += lanes_of<Key>) {
      const std::int64_t end = std::min(first + lanes_of<Key>, size_);
      const auto own = load(keys_ + first);
      auto places = hn::Set(d, first);
      HWY_UNROLL(4)
      for (std::int64_t other = 0; other < first; ++other)
        places = hn::Add(places, truths(hn::Lt(own, hn::Set(d, keys_[other]))));
      for (std::int64_t other = first; other < end; ++other) {
        const auto key = hn::Set(d, keys_[other]);
        const auto is_earlier = hn::Lt(hn::Set(d, other), hn::Iota(d, first));
        places = hn::Sub(places,
                         truths(hn::Or(hn::Lt(key, own), hn::And(hn::Eq(key, own), is_earlier))));
      }
      HWY_UNROLL(4)
      for (std::int64_t other = end; other < size_; ++other)
        places = hn::Sub(places, truths(hn::Lt(hn::Set(d, keys_[other]), own)));
      store(places, spare_keys_ + first);
    }
    for (std::int64_t index = 0; index < size_; ++index)
      spare_positions_[spare_keys_[index]] = positions_[index];
    std::swap(positions_, spare_positions_);
  }

  /// A radix sort of the bits in which the keys differ, from the lowest up.
  void sort_by_digits() {
    constexpr int widest_digit = 11;
    const auto [least, most] = bounds();
    const int bits = std::bit_width(static_cast<Bits>(most) - static_cast<Bits>(least));
    const int passes = ceil_div(bits, size_ < 4096 ? 8 : widest_digit);
    const int width = ceil_div(bits, std::max(passes, 1));
    std::array<std::int32_t, 1 << widest_digit> starts;
    for (int shift = 0; shift < bits; shift += width) {
      const auto digit = [shift, base = static_cast<Bits>(least), mask = (Bits{1} << width) - 1](
                             Key key) { return (static_cast<Bits>(key) - base) >> shift & mask; };
      const Key* const keys = keys_;
      const std::int32_t* const positions = positions_;
      std::fill_n(starts.begin(), 1 << width, 0);
      in_stages(size_, [&](std::int64_t first, std::int64_t end) HWY_ATTR {
        for (std::int64_t index = first; index < end; ++index) ++starts[digit(keys[index])];
      });
      std::exclusive_scan(starts.begin(), starts.begin() + (1 << width), starts.begin(), 0);
      in_stages(size_, [&](std::int64_t first, std::int64_t end) HWY_ATTR {
        for (std::int64_t index = first; index < end; ++index) {
          const Key key = keys[index];
          const std::int32_t place = starts[digit(key)]++;
          spare_keys_[place] = key;
          spare_positions_[place] = positions[index];
        }
      });
      std::swap(keys_, spare_keys_);
      std::swap(positions_, spare_positions_);
    }
  }

  Key* keys_;
  Key* spare_keys_;
  std::int32_t* positions_;
  std::int32_t* spare_positions_;
  std::int64_t size_ = 0;
};

/// Once `keep` keys are known, only less ones than the last of them can matter.
template <class T>
void select_least(Candidates<KeyOf<T>>& candidates, const T* row, const Sort& p, KeyOf<T> flip) {
  constexpr hn::ScalableTag<KeyOf<T>> d;
  const std::int64_t capacity = Sort::capacity(p.length, p.keep);
  candidates.assign(row, capacity, flip);
  if (capacity == p.length) return;
  KeyOf<T> bound = candidates.prune(p.keep);
  in_stages(p.length - capacity, [&](std::int64_t first, std::int64_t end) HWY_ATTR {
    const std::int64_t start = capacity + first;
    for_each_vector<T>(
        end - first, [&](std::int64_t index, std::int64_t filled) SYCLONE_INLINE_LAMBDA {
          const auto keys = to_keys(load(row + start + index, filled), flip);
          const auto is_less = hn::And(hn::Lt(keys, hn::Set(d, bound)), hn::FirstN(d, filled));
          if (HWY_LIKELY(hn::AllFalse(d, is_less))) return;
          candidates.append(keys, is_less, start + index);
          if (candidates.size() >= capacity) bound = candidates.prune(p.keep);
        });
  });
  candidates.prune(p.keep);
}

void run_sort(const Sort& p, std::int64_t task) {
  visit_number(p.keys.type, [&]<class T>(T) HWY_ATTR {
    Candidates<KeyOf<T>> candidates(p.rows.memory(task), Sort::capacity(p.length, p.keep));
    const Share share = p.rows.share(task);
    for (std::int64_t row = share.first; row < share.first + share.size; ++row) {
      select_least(candidates, p.keys.as<T>() + row * p.length, p, p.descending ? -1 : 0);
      candidates.sort();
      std::copy_n(candidates.positions(), p.keep, p.positions + row * p.keep);
      if (p.length > 1024 || row % 1024 == 0) poll_interrupt();
    }
  });
}

/// The boxes that are kept, with an array for each coordinate and one for the areas.
class KeptBoxes {
 public:
  KeptBoxes(float* memory, std::int64_t capacity)
      : columns_(memory), stride_(capacity + key_margin) {}

  [[nodiscard]] std::int64_t size() const { return size_; }

  void add(const float* box) {
    for (int part = 0; part < 4; ++part) columns_[part * stride_ + size_] = box[part];
    columns_[4 * stride_ + size_++] = box_area(box);
  }

  /// As `box_overlap` would tell.
  [[nodiscard]] bool cover(const float* box, float max_overlap) const {
    for (std::int64_t index = 0; index < size_; index += lanes) {
      const auto column = [&](int part) SYCLONE_INLINE_LAMBDA {
        return load(columns_ + part * stride_ + index);
      };
      const auto common = [&](int axis) SYCLONE_INLINE_LAMBDA {
        return hn::ZeroIfNegative(hn::Min(column(axis + 2), splat(box[axis + 2])) -
                                  hn::Max(column(axis), splat(box[axis])));
      };
      const Vec shared = common(0) * common(1);
      const Vec overlap = hn::IfThenElseZero(hn::Gt(shared, splat(0)),
                                             shared / (splat(box_area(box)) + column(4) - shared));
      if (!hn::AllFalse(
              tag, hn::And(hn::Gt(overlap, splat(max_overlap)), hn::FirstN(tag, size_ - index))))
        return true;
    }
    return false;
  }

 private:
  float* columns_;
  std::int64_t stride_;
  std::int64_t size_ = 0;
};

void run_suppress(const Suppress& kernel, std::int64_t task) {
  const SuppressProblem& p = kernel.problem;
  std::byte* const memory = kernel.rows.memory(task);
  Candidates<std::int32_t> candidates(memory, p.box_count);
  const Share share = kernel.rows.share(task);
  for (std::int64_t row = share.first; row < share.first + share.size; ++row) {
    const float* const scores = p.scores + row * p.box_count;
    if (p.least_score == nullptr) {
      candidates.assign(scores, p.box_count, -1);
    } else {
      candidates.clear();
      const Vec least = splat(*p.least_score);
      for_each_vector(p.box_count, [&](std::int64_t index,
                                       std::int64_t filled) SYCLONE_INLINE_LAMBDA {
        const Vec score = load(scores + index, filled, -infinity);
        candidates.append(to_keys(score, -1), hn::RebindMask(int_tag, hn::Gt(score, least)), index);
      });
    }
    candidates.sort();
    KeptBoxes kept(reinterpret_cast<float*>(memory + sorting_bytes(p.box_count, 4)), p.box_count);
    std::int64_t* const chosen = p.kept + row * p.capacity;
    for (std::int64_t rank = 0; rank < candidates.size() && kept.size() < *p.limit; ++rank) {
      const std::int32_t place = candidates.positions()[rank];
      const float* const box = p.boxes + (row / p.classes * p.box_count + place) * 4;
      if (rank % 256 == 0) poll_interrupt();
      if (kept.cover(box, *p.max_overlap)) continue;
      chosen[kept.size()] = place;
      kept.add(box);
    }
    std::fill(chosen + kept.size(), chosen + p.capacity, -1);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_sort);
HWY_EXPORT(run_suppress);

void Sort::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_sort)(*this, task); }
void Suppress::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_suppress)(*this, task); }

}  // namespace syclone::cpu
#endif
