#include "backends/cpu/sparse/sparse.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sparse/sparse.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// How many entries ahead the rows that they name are asked for.
constexpr int prefetch_distance = 16;

template <class T>
HWY_INLINE void prefetch_row(const T* row, int size) {
  for (int at = 0; at < size; at += cache_line / sizeof(T)) __builtin_prefetch(row + at);
}

/// Sums in registers. Unless `Whole`, there is one, with `count` lanes in use.
template <class T, int Vectors, bool Whole>
struct Tile {
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr int lanes = hn::MaxLanes(tag);
  static constexpr int width = Vectors * lanes;

  HWY_INLINE explicit Tile(int count) : count(count) {
    HWY_UNROLL(4)
    for (int index = 0; index < Vectors; ++index) sums[index] = hn::Zero(tag);
  }

  [[nodiscard]] HWY_INLINE auto load(const T* row, int index) const {
    return Whole ? hn::LoadU(tag, row + index * lanes) : hn::LoadN(tag, row, count);
  }

  HWY_INLINE void add(T factor, const T* row) {
    HWY_UNROLL(4)
    for (int index = 0; index < Vectors; ++index)
      sums[index] = hn::MulAdd(hn::Set(tag, factor), load(row, index), sums[index]);
  }

  /// Adds the product of `factor`, `row` and an entry's rows of `others` from the `first` on.
  HWY_INLINE void add(T factor, const T* row, const Factors<T>& others, int first,
                      std::int32_t entry, int column) {
    decltype(sums) terms;
    HWY_UNROLL(4)
    for (int index = 0; index < Vectors; ++index) terms[index] = load(row + column, index);
    for (int other = first; other < others.count; ++other) {
      const T* const next = others.row(other, entry) + column;
      HWY_UNROLL(4)
      for (int index = 0; index < Vectors; ++index)
        terms[index] = hn::Mul(terms[index], load(next, index));
    }
    HWY_UNROLL(4)
    for (int index = 0; index < Vectors; ++index)
      sums[index] = hn::MulAdd(hn::Set(tag, factor), terms[index], sums[index]);
  }

  HWY_INLINE void store(T* row, T scale = 1) const {
    HWY_UNROLL(4)
    for (int index = 0; index < Vectors; ++index) {
      const auto scaled = hn::Mul(sums[index], hn::Set(tag, scale));
      Whole ? hn::StoreU(scaled, tag, row + index * lanes) : hn::StoreN(scaled, tag, row, count);
    }
  }

  std::array<hn::Vec<hn::ScalableTag<T>>, Vectors> sums;
  int count;
};

/// Covers the columns from `column` to `end` with calls of `body(tile, column)`.
template <class T, class Body>
HWY_INLINE void for_each_tile(int column, int end, const Body& body) {
  constexpr int lanes = Tile<T, 1, true>::lanes;
  for (; end - column >= 4 * lanes; column += 4 * lanes) body(Tile<T, 4, true>(lanes), column);
  for (; end - column >= 2 * lanes; column += 2 * lanes) body(Tile<T, 2, true>(lanes), column);
  for (; end - column >= lanes; column += lanes) body(Tile<T, 1, true>(lanes), column);
  if (column < end) body(Tile<T, 1, false>(end - column), column);
}

template <class T, bool Prefetches>
HWY_INLINE void multiply_block(const TimesDenseProblem<T> p, const RowBlock block, int first_column,
                               int end_column) {
  const auto row_of = [&](std::int32_t entry) {
    return p.x + std::int64_t{p.indices[entry]} * p.x_stride;
  };
  p.for_each_row(block, [&](std::int32_t first, std::int32_t end, T* to) HWY_ATTR {
    for_each_tile<T>(first_column, end_column, [&](auto tile, int column) HWY_ATTR {
      for (std::int32_t entry = first; entry < end; ++entry) {
        if (Prefetches && block.end - entry > prefetch_distance)
          prefetch_row(row_of(entry + prefetch_distance) + column, tile.width);
        tile.add(p.values[entry], row_of(entry) + column);
      }
      tile.store(to + column);
    });
  });
}

template <class T>
HWY_FLATTEN void times_factors(const TimesFactors<T>& kernel, std::int64_t task) {
  const auto& [p, others] = kernel.problem;
  const RowBlock block = p.rows.blocks[task];
  const auto row_of = [&](std::int32_t entry) {
    return p.x + std::int64_t{p.indices[entry]} * p.x_stride;
  };
  p.for_each_row(block, [&](std::int32_t first, std::int32_t end, T* to) HWY_ATTR {
    for_each_tile<T>(0, p.columns, [&](auto tile, int column) HWY_ATTR {
      for (std::int32_t entry = first; entry < end; ++entry) {
        if (block.end - entry > prefetch_distance) {
          prefetch_row(row_of(entry + prefetch_distance) + column, tile.width);
          prefetch_row(others.row(0, entry + prefetch_distance) + column, tile.width);
        }
        tile.add(p.values[entry], row_of(entry), others, 0, entry, column);
      }
      tile.store(to + column);
    });
  });
}

template <class T>
HWY_FLATTEN void sample_factors(const SampleFactors<T>& kernel, std::int64_t task) {
  static constexpr hn::ScalableTag<T> tag;
  const Factors<T>& factors = kernel.problem.factors;
  const std::int32_t end = to_int32(kernel.chunks.end(task));
  for (std::int32_t entry = to_int32(kernel.chunks.begin(task)); entry < end; ++entry) {
    auto total = hn::Zero(tag);
    for_each_tile<T>(0, factors.columns, [&](auto tile, int column) HWY_ATTR {
      tile.add(1, factors.row(0, entry), factors, 1, entry, column);
      for (const auto& sum : tile.sums) total = hn::Add(total, sum);
    });
    kernel.problem.result[entry] = hn::ReduceSum(tag, total);
  }
}

template <class T>
HWY_FLATTEN void times_dense(const TimesDense<T>& kernel, std::int64_t task) {
  const TimesDenseProblem<T>& p = kernel.problem;
  const RowBlock block = p.rows.blocks[task % p.rows.count];
  const int first = to_int32(task / p.rows.count) * kernel.panel;
  const int end = first + std::min(kernel.panel, p.columns - first);
  kernel.prefetches ? multiply_block<T, true>(p, block, first, end)
                    : multiply_block<T, false>(p, block, first, end);
}

template <class T>
HWY_FLATTEN void sum_selected(const SumSelected<T>& kernel, std::int64_t task) {
  static constexpr hn::ScalableTag<T> tag;
  static constexpr hn::RebindToSigned<decltype(tag)> wide;
  static constexpr hn::Rebind<std::int32_t, decltype(tag)> narrow;
  constexpr std::int64_t lanes = hn::MaxLanes(tag);
  const SelectionProblem<T> p = kernel.problem;
  const auto load = [](const auto& term, std::int64_t at, std::int64_t count) HWY_ATTR {
    const auto factor = hn::Set(tag, term.factor != nullptr ? *term.factor : 1);
    if (term.places == nullptr) {
      read_ahead(term.values + at);
      return hn::Mul(factor, hn::LoadN(tag, term.values + at, count));
    }
    read_ahead(term.places + at);
    if (term.places[at] >= 0) read_ahead(term.values + term.places[at]);
    const auto given = hn::LoadNOr(hn::Set(narrow, -1), narrow, term.places + at, count);
    hn::Vec<decltype(wide)> places;
    if constexpr (sizeof(T) == sizeof(std::int32_t)) {
      places = given;
    } else {
      places = hn::PromoteTo(wide, given);
    }
    const auto exists = hn::RebindMask(tag, hn::Gt(places, hn::Set(wide, -1)));
    return hn::IfThenElseZero(
        exists, hn::Mul(factor, hn::MaskedGatherIndex(exists, tag, term.values, places)));
  };
  const auto sum = [&](std::int64_t at, std::int64_t count) HWY_ATTR {
    const auto first = load(p.terms[0], at, count);
    hn::StoreN(p.count == 1 ? first : hn::Add(first, load(p.terms[1], at, count)), tag,
               p.result + at, count);
  };
  const std::int64_t end = kernel.chunks.end(task);
  std::int64_t at = kernel.chunks.begin(task);
  for (; at + lanes <= end; at += lanes) sum(at, lanes);
  if (at < end) sum(at, end - at);
}

template <class T>
void sample_product(const SampleProduct<T>& kernel, std::int64_t task) {
  constexpr hn::ScalableTag<T> tag;
  constexpr int lanes = hn::MaxLanes(tag);
  constexpr int max_prefetched = 4 * cache_line / sizeof(T);
  const SampleProblem<T> p = kernel.problem;
  const std::int64_t depth = p.depth;
  const std::int64_t end = kernel.chunks.end(task);
  for (std::int64_t entry = kernel.chunks.begin(task); entry < end; ++entry) {
    if (const std::int64_t ahead = entry + 2 * prefetch_distance; ahead < end) {
      const int size = std::min(p.depth, max_prefetched);
      prefetch_row(p.v + p.columns[ahead] * depth, size);
      prefetch_row(p.u + p.rows[ahead] * depth, size);
    }
    const T* u = p.u + p.rows[entry] * depth;
    const T* v = p.v + p.columns[entry] * depth;
    auto sums = hn::Zero(tag);
    std::int64_t k = 0;
    for (; k + lanes <= depth; k += lanes)
      sums = hn::MulAdd(hn::LoadU(tag, u + k), hn::LoadU(tag, v + k), sums);
    if (k < depth)
      sums = hn::MulAdd(hn::LoadN(tag, u + k, depth - k), hn::LoadN(tag, v + k, depth - k), sums);
    p.result[entry] = hn::ReduceSum(tag, sums);
  }
}

template <class T>
void times_sparse(const TimesSparse<T>& kernel, std::int64_t task) {
  const auto [left, right, pattern] = std::array{kernel.left, kernel.right, kernel.pattern};
  T* HWY_RESTRICT const dense = kernel.dense_rows + task * kernel.columns;
  T* HWY_RESTRICT const result = kernel.result;
  std::fill_n(dense, kernel.columns, 0);
  const auto for_each = [](const SparseRows<T>& matrix, std::int32_t row,
                           const auto& body) HWY_ATTR {
    for (std::int32_t at = matrix.offsets[row], end = matrix.offsets[row + 1]; at < end; ++at)
      body(at, matrix.indices[at]);
  };
  for (std::int32_t row = kernel.starts[task]; row < kernel.starts[task + 1]; ++row) {
    read_ahead(left.indices + left.offsets[row]);
    read_ahead(left.values + left.offsets[row]);
    read_ahead(pattern.indices + pattern.offsets[row]);
    read_ahead(result + pattern.offsets[row]);
    if (kernel.transposes) {
      for_each(left, row, [&](auto at, auto column) HWY_ATTR { dense[column] = left.values[at]; });
      for_each(pattern, row, [&](auto entry, auto other) HWY_ATTR {
        T sum = 0;
        for_each(right, other,
                 [&](auto at, auto column) HWY_ATTR { sum += dense[column] * right.values[at]; });
        result[entry] = sum;
      });
      for_each(left, row, [&](auto, auto column) HWY_ATTR { dense[column] = 0; });
    } else {
      // Terms that the result leaves out stay behind, so its own columns are cleared first.
      for_each(pattern, row, [&](auto, auto column) HWY_ATTR { dense[column] = 0; });
      for_each(left, row, [&](auto entry, auto other) HWY_ATTR {
        const T factor = left.values[entry];
        for_each(right, other, [&](auto at, auto column) HWY_ATTR {
          dense[column] += factor * right.values[at];
        });
      });
      for_each(pattern, row,
               [&](auto entry, auto column) HWY_ATTR { result[entry] = dense[column]; });
    }
  }
}

/// A row's nearest neighbour is often the one that was solved last, and so comes last, from a
/// register.
template <class T, bool Lower>
HWY_INLINE void substitute_vector(const TriangularProblem<T> p, std::int32_t first,
                                  std::int32_t end) {
  constexpr int step = Lower ? 1 : -1;
  T previous = 0;
  for (std::int32_t position = first, previous_row = -1; position < end; ++position) {
    const std::int32_t row = p.row_at(position);
    const auto [low, high, inverse] = p.open(row);
    constexpr int ahead = 128 * step;
    __builtin_prefetch(p.matrix.indices + low + ahead);
    __builtin_prefetch(p.matrix.values + low + ahead);
    const std::int32_t nearest = Lower ? high - 1 : low;
    const bool follows = low < high && p.matrix.indices[nearest] == previous_row;
    T rest = p.b[row];
    for (std::int32_t entry = Lower ? low : high - 1, stop = follows ? nearest : nearest + step;
         entry != stop; entry += step)
      rest -= p.matrix.values[entry] * p.x[p.matrix.indices[entry]];
    if (follows) rest -= p.matrix.values[nearest] * previous;
    p.x[row] = previous = rest * inverse;
    previous_row = row;
  }
}

template <class T>
HWY_FLATTEN void substitute(const Substitute<T>& kernel, std::int64_t task) {
  const TriangularProblem<T> p = kernel.problem;
  const bool by_rows = kernel.is_level;
  const Share rows(by_rows ? task : 0, by_rows ? kernel.parts : 1, kernel.end - kernel.first, 1);
  const Share columns(by_rows ? 0 : task, by_rows ? 1 : kernel.parts, p.columns,
                      cache_line / sizeof(T));
  const std::int32_t first = kernel.first + rows.first;
  if (p.columns == 1) {
    return p.lower ? substitute_vector<T, true>(p, first, first + rows.size)
                   : substitute_vector<T, false>(p, first, first + rows.size);
  }
  for (std::int32_t position = first; position < first + rows.size; ++position) {
    const std::int32_t row = p.row_at(position);
    const auto entries = p.open(row);
    for_each_tile<T>(
        columns.first, columns.first + columns.size, [&](auto tile, int column) HWY_ATTR {
          tile.add(1, p.b + row * p.columns + column);
          for (std::int32_t entry = entries.first; entry < entries.end; ++entry)
            tile.add(-p.matrix.values[entry], p.x + p.matrix.indices[entry] * p.columns + column);
          tile.store(p.x + row * p.columns + column, entries.inverse);
        });
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

template <class T>
void TimesDense<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(times_dense<T>)(*this, task);
}

template <class T>
void TimesFactors<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(times_factors<T>)(*this, task);
}

template <class T>
void SampleFactors<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sample_factors<T>)(*this, task);
}

template <class T>
void SumSelected<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sum_selected<T>)(*this, task);
}

template <class T>
void SampleProduct<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(sample_product<T>)(*this, task);
}

template <class T>
void TimesSparse<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(times_sparse<T>)(*this, task);
}

template <class T>
void Substitute<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(substitute<T>)(*this, task);
}

template struct TimesDense<float>;
template struct TimesDense<double>;
template struct TimesFactors<float>;
template struct TimesFactors<double>;
template struct SampleFactors<float>;
template struct SampleFactors<double>;
template struct SumSelected<float>;
template struct SumSelected<double>;
template struct SampleProduct<float>;
template struct SampleProduct<double>;
template struct TimesSparse<float>;
template struct TimesSparse<double>;
template struct Substitute<float>;
template struct Substitute<double>;

}  // namespace syclone::cpu
#endif
