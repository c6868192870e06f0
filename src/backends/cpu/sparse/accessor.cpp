#include "backends/cpu/sparse/accessor.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/streams.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/accessor.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// `Accessor`'s element at `from`, and those after it.
template <class Tag, class Storage>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Storage* from) {
  const hn::Rebind<float, Tag> floats;
  if constexpr (std::is_same_v<Storage, hn::TFromD<Tag>>) {
    return hn::LoadU(tag, from);
  } else if constexpr (std::is_same_v<Storage, float>) {
    return hn::PromoteTo(tag, hn::LoadU(floats, from));
  } else if constexpr (std::is_same_v<Storage, Float16>) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), &from->bits);
    return hn::PromoteTo(
        tag, hn::PromoteTo(floats, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits)));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<decltype(from->bits), Tag>(), &from->bits);
    const auto full = hn::ShiftLeft<Storage::dropped>(
        hn::PromoteTo(hn::Rebind<typename Storage::Word, Tag>(), bits));
    if constexpr (sizeof(typename Storage::Word) == sizeof(float)) {
      return hn::PromoteTo(tag, hn::BitCast(floats, full));
    } else {
      return hn::BitCast(tag, full);
    }
  }
}

template <int Rows, class Arithmetic, class Storage>
HWY_INLINE void dot_rows(const DotsProblem<Arithmetic, Storage>& p, std::int64_t first_row,
                         std::int32_t part) {
  constexpr hn::ScalableTag<Arithmetic> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  constexpr int vectors = Rows == 1 ? 4 : 2;
  const std::int32_t length = p.length_of(part);
  const std::int64_t first = std::int64_t{part} * p.part_length;
  const Storage* matrix = p.matrix.data + first_row * p.row_stride + first;
  const Storage* vector = p.vector.data != nullptr ? p.vector.data + first : nullptr;
  std::array<hn::Vec<decltype(tag)>, Rows * vectors> sums;
  HWY_UNROLL(8)
  for (auto& sum : sums) sum = hn::Zero(tag);
  std::int32_t at = 0;
  for (; length - at >= vectors * lanes; at += vectors * lanes) {
    HWY_UNROLL(4)
    for (int index = 0; index < vectors; ++index) {
      const std::int32_t start = at + index * lanes;
      const bool starts_line = index * lanes * sizeof(Storage) % cache_line == 0;
      if (Rows == 1 && starts_line && vector != nullptr) read_ahead(vector + start);
      const auto x = vector != nullptr ? load(tag, vector + start) : hn::Set(tag, 1);
      HWY_UNROLL(4)
      for (int row = 0; row < Rows; ++row) {
        auto& sum = sums[row * vectors + index];
        if (starts_line) read_ahead(matrix + row * p.row_stride + start);
        sum = hn::MulAdd(load(tag, matrix + row * p.row_stride + start), x, sum);
      }
    }
  }
  HWY_UNROLL(4)
  for (int row = 0; row < Rows; ++row) {
    auto total = sums[row * vectors];
    HWY_UNROLL(4)
    for (int index = 1; index < vectors; ++index)
      total = hn::Add(total, sums[row * vectors + index]);
    Arithmetic sum = hn::ReduceSum(tag, total);
    for (std::int32_t rest = at; rest < length; ++rest)
      sum += Arithmetic{matrix[row * p.row_stride + rest]} * (vector != nullptr ? vector[rest] : 1);
    p.sums.store((first_row + row) * p.parts + part, sum);
  }
}

template <class Kernel>
void dots(const Kernel& kernel, std::int64_t task) {
  const auto& p = kernel.problem;
  const std::int64_t groups = ceil_div(p.rows, Kernel::item_rows);
  for (std::int64_t item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const std::int32_t part = to_int32(item / groups);
    const std::int64_t first = item % groups * Kernel::item_rows;
    if (first + Kernel::item_rows <= p.rows) {
      dot_rows<Kernel::item_rows>(p, first, part);
    } else {
      for (std::int64_t row = first; row < p.rows; ++row) dot_rows<1>(p, row, part);
    }
  }
}

template <class T, class Stored>
HWY_INLINE void apply_block(const Stored* block, int stride, int size, const T* x, T* result) {
  constexpr hn::ScalableTag<double> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  for (int row = 0; row < size; row += lanes) {
    auto even = hn::Zero(tag);
    auto odd = hn::Zero(tag);
    const auto add = [&](auto& sum, int column) HWY_ATTR {
      sum = hn::MulAdd(load(tag, block + column * stride + row), hn::Set(tag, x[column]), sum);
    };
    for (int column = 0; column + 1 < size; column += 2) {
      add(even, column);
      add(odd, column + 1);
    }
    if (size % 2 != 0) add(even, size - 1);
    if constexpr (std::is_same_v<T, float>) {
      const hn::Rebind<float, decltype(tag)> floats;
      hn::StoreN(hn::DemoteTo(floats, hn::Add(even, odd)), floats, result + row, size - row);
    } else {
      hn::StoreN(hn::Add(even, odd), tag, result + row, size - row);
    }
  }
}

template <class T>
void apply_blocks(const ApplyBlocks<T>& kernel, std::int64_t task) {
  const BlockJacobiProblem<T>& p = kernel.problem;
  for (auto index = to_int32(kernel.chunks.begin(task)); index < kernel.chunks.end(task); ++index) {
    const std::int32_t first = index * p.blocks.size;
    visit_format(p.blocks.formats[index], [&]<class Stored>(Stored) HWY_ATTR {
      apply_block(p.blocks.template block<Stored>(index), p.blocks.size,
                  std::min(p.blocks.size, p.length - first), p.x + first, p.result + first);
    });
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

template <class Arithmetic, class Storage>
void Dots<Arithmetic, Storage>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(dots<Dots>)(*this, task);
}

template <class T>
void ApplyBlocks<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(apply_blocks<T>)(*this, task);
}

template struct Dots<float, float>;
template struct Dots<double, float>;
template struct Dots<double, double>;
template struct ApplyBlocks<float>;
template struct ApplyBlocks<double>;

}  // namespace syclone::cpu
#endif
