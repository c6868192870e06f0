// Makes checked quads exact. Their instruction adds two products of a uint8 and an int8 in an
// int16, which can overflow only if the quantised values add up to more than 256 and the weights to
// more than 128 in size. Either is rare, so the rarer is searched for, and each find is put right.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/saturation.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<std::uint8_t, Tag> quantized;
constexpr hn::Repartition<std::int8_t, Tag> weights;
constexpr hn::Repartition<std::int16_t, Tag> pairs;

HWY_INLINE auto multiply_pairs(Vec a, Vec b) {
  return hn::SatWidenMulPairwiseAdd(pairs, hn::BitCast(quantized, a), hn::BitCast(weights, b));
}

HWY_INLINE Vec ones() { return hn::BitCast(tag, hn::Set(quantized, 1)); }

/// The exact product of a word of a and a vector of b, less the saturated one.
HWY_INLINE auto shortfall(const float* word, const float* vector) {
  const Vec a = splat(*word);
  const Vec b = load(vector);
  const Vec even = hn::BitCast(tag, hn::Set(pairs, 255));
  // The exact sum wraps around, but the difference fits.
  const auto exact =
      hn::Add(multiply_pairs(hn::And(even, a), b), multiply_pairs(hn::AndNot(even, a), b));
  return hn::WidenMulPairwiseAdd(int_tag, hn::Sub(exact, multiply_pairs(a, b)), hn::Set(pairs, 1));
}

/// Puts one strip of c right.
class Repair {
 public:
  Repair(const Strips& strips, int rows, int columns)
      : s_(strips), rows_(rows), columns_(columns) {}

  void add(int row, const Hazard& at) {
    for (std::int64_t line = 0; !has_begun_ && !s_.accumulates && line < rows_; ++line)
      std::fill_n(s_.c + line * s_.c_stride, columns_, 0.0F);
    has_begun_ = true;
    const std::int64_t k = std::int64_t{at.segment} * s_.segment_depth + at.step;
    const float* const b =
        s_.b + at.column / panel * s_.panel_stride + k * panel + at.column % panel;
    float* const c = s_.c + row * s_.c_stride + at.column;
    const int count = columns_ - at.column;
    store(
        from_bits(hn::Add(to_bits(load(c, count)), shortfall(words(at.segment, row) + at.step, b))),
        c, count);
  }

  void search_row(int segment, int row) {
    const float* const a = words(segment, row);
    const auto is_safe = [](auto sums) HWY_ATTR {
      return hn::AllFalse(pairs, hn::Gt(sums, hn::Set(pairs, 256)));
    };
    auto greatest = hn::Zero(pairs);
    for_each_vector(s_.segment_depth,
                    [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
                      greatest = hn::Max(greatest, multiply_pairs(load(a + index, count), ones()));
                    });
    if (HWY_LIKELY(is_safe(greatest))) return;
    for (int first = 0; first < s_.segment_depth; first += lanes) {
      if (is_safe(multiply_pairs(load(a + first, s_.segment_depth - first), ones()))) continue;
      for (int step = first; step < std::min(first + lanes, s_.segment_depth); ++step) {
        if (is_safe(multiply_pairs(splat(a[step]), ones()))) continue;
        for (int column = 0; column < columns_; column += lanes) add(row, {segment, step, column});
      }
    }
  }

  [[nodiscard]] bool has_begun() const { return has_begun_; }

 private:
  [[nodiscard]] const float* words(int segment, int row) const {
    return s_.a[segment * tile_rows + row] + s_.a_offset;
  }

  const Strips& s_;
  int rows_;
  int columns_;
  bool has_begun_ = false;
};

}  // namespace

void find_hazards(Strips& strips, int columns, std::span<Hazard> room) {
  // Past this share of b's vectors, repairs would cost more than searching a.
  constexpr int rarity = 32;
  const std::size_t most =
      std::min<std::size_t>(room.size(), std::int64_t{strips.segments} * strips.segment_depth *
                                             ceil_div(columns, lanes) / rarity);
  std::size_t count = 0;
  for (int first = 0; first < columns; first += panel) {
    const float* b = strips.b + first / panel * strips.panel_stride;
    const int width = std::min(panel, columns - first);
    for (int segment = 0; segment < strips.segments; ++segment) {
      for (int step = 0; step < strips.segment_depth; ++step, b += panel) {
        for (int lane = 0; lane < width; lane += lanes) {
          if (HWY_LIKELY(hn::AllFalse(pairs, hn::Gt(hn::Abs(multiply_pairs(ones(), load(b + lane))),
                                                    hn::Set(pairs, 128)))))
            continue;
          if (count == most) return;
          room[count++] = {segment, step, first + lane};
        }
      }
    }
  }
  strips.hazards = room.first(count);
}

bool make_up_for_saturation(const Strips& strips, int rows, int columns) {
  Repair repair(strips, rows, columns);
  if (strips.hazards) {
    for (const Hazard& hazard : *strips.hazards) {
      for (int row = 0; row < rows; ++row) repair.add(row, hazard);
    }
  } else {
    for (int segment = 0; segment < strips.segments; ++segment) {
      for (int row = 0; row < rows; ++row) repair.search_row(segment, row);
    }
  }
  return repair.has_begun();
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
