// Folding rows into those of a table that indices name, as an embedding's gradient does. The
// indices are sorted, so that each row of the table gathers its own terms in a fixed order.
#pragma once

#include <cstdint>

#include "ops/kernels/run.hpp"
#include "ops/movement/portable/gather.hpp"

namespace syclone::portable {

/// The row of the table that each term goes to.
struct NumberRows {
  Lookup lookup{};
  Indexer data_at;
  Indexer tuple_at;
  Divisor columns;
  std::int32_t* rows = nullptr;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::int64_t position = data_at(index);
    lookup.advance(tuple_at(index), position);
    auto row = static_cast<std::uint32_t>(position);
    columns.peel(row);
    rows[index] = static_cast<std::int32_t>(row);
  }
};

/// For each row of the table and one more, where its terms begin in the sorted order.
struct FindTerms {
  const std::int32_t* rows;
  const std::int32_t* order;
  std::int32_t* starts;
  std::int32_t terms;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::int32_t first = 0;
    for (std::int32_t end = terms; first < end;) {
      const std::int32_t middle = first + (end - first) / 2;
      if (static_cast<std::uint32_t>(rows[order[middle]]) < index) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    starts[index] = first;
  }
};

struct SortedTerms {
  Source table;  ///< Dense, or one element for all.
  bool is_uniform;
  Source terms;
  const std::int32_t* order;
  const std::int32_t* starts;
  Sink output;
};

/// An index is an element of the table.
template <class T>
struct FoldRows {
  SortedTerms p;
  Fn fn;
  Divisor columns;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t row = index;
    const std::int32_t column = columns.peel(row);
    const auto term = [&](std::int32_t rank) {
      return p.terms.load<T>(std::int64_t{p.order[rank]} * columns.value() + column);
    };
    T total = p.table.load<T>(p.is_uniform ? 0 : index);
    const std::int32_t end = p.starts[row + 1];
    if (fn != Fn::identity) {
      for (std::int32_t rank = p.starts[row]; rank < end; ++rank)
        total = fold(fn, total, term(rank));
    } else if (p.starts[row] < end) {
      total = term(end - 1);
    }
    p.output.store(index, total);
  }
};

/// Sums of runs of floats.
struct RunSums {
  static constexpr int width = 8;
  static constexpr int block = 32;  ///< So many terms of one row are added up ahead.

  /// Adds the runs at `position(term)`, for the terms from `first` up to but not including `end`.
  template <class Position>
  void add(const Source& terms, std::int32_t first, std::int32_t end, const Position& position) {
    constexpr int in_flight = 8;
    visit_float(terms.type, [&]<class Stored>(Stored) {
      for (; first < end; first += in_flight) {
        std::array<Floats<width>, in_flight> values;
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead)
          values[ahead] = load_run<width>(terms.as<Stored>() +
                                          position(std::min(first + ahead, end - 1)) * width);
        SYCLONE_UNROLL
        for (int at = 0; at < in_flight * width; ++at) {
          if (first + at / width < end) sums[at % width] += values[at / width][at % width];
        }
      }
    });
  }

  Floats<width> sums{};
};

/// Sums each block of sorted terms that all go to one row, so that a common index, as that of
/// padding is, does not make a long chain. An index is a run of a block.
struct AddBlocks {
  Source terms;
  const std::int32_t* rows;
  const std::int32_t* order;
  float* blocks;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::uint32_t block = index;
    const std::int32_t run = runs.peel(block);
    const auto first = static_cast<std::int32_t>(block * RunSums::block);
    if (rows[order[first]] != rows[order[first + RunSums::block - 1]]) return;
    RunSums total;
    total.add(terms, first, first + RunSums::block,
              [&](std::int32_t term) { return std::int64_t{order[term]} * runs.value() + run; });
    store_run(blocks + std::int64_t{index} * RunSums::width, total.sums);
  }
};

/// `FoldRows` for sums of floats. An index is a run of columns.
struct AddRows {
  SortedTerms p;
  Source blocks;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    constexpr int width = RunSums::width;
    constexpr int block = RunSums::block;
    std::uint32_t row = index;
    const std::int32_t run = runs.peel(row);
    RunSums total;
    if (p.is_uniform) {
      total.sums.fill(load_run<1>(p.table, 0)[0]);
    } else {
      total.sums = load_run<width>(p.table, std::int64_t{index} * width);
    }
    const std::int32_t end = p.starts[row + 1];
    for (std::int32_t first = p.starts[row]; first < end;) {
      const bool are_blocks = first % block == 0 && end - first >= block;
      const std::int32_t last =
          are_blocks ? end / block * block : std::min(end, (first / block + 1) * block);
      const int unit = are_blocks ? block : 1;
      total.add(are_blocks ? blocks : p.terms, first / unit, last / unit, [&](std::int32_t term) {
        return std::int64_t{are_blocks ? term : p.order[term]} * runs.value() + run;
      });
      first = last;
    }
    store_run(p.output, std::int64_t{index} * width, total.sums);
  }
};

using scatter_kernels =
    KernelList<NumberRows, FindTerms, AddBlocks, AddRows, FoldRows<float>, FoldRows<double>,
               FoldRows<std::int64_t>, FoldRows<std::uint64_t>>;

}  // namespace syclone::portable
