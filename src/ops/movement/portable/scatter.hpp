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

/// The same for sums of floats. An index is a run of columns.
struct AddRows {
  static constexpr int width = 8;

  SortedTerms p;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    constexpr int in_flight = 8;
    std::uint32_t row = index;
    const std::int32_t run = runs.peel(row);
    Floats<width> sums;
    if (p.is_uniform) {
      sums.fill(load_run<1>(p.table, 0)[0]);
    } else {
      sums = load_run<width>(p.table, std::int64_t{index} * width);
    }
    visit_float(p.terms.type, [&]<class Stored>(Stored) {
      const auto add = [&](std::int32_t term) {
        const auto values = load_run<width>(
            p.terms.as<Stored>() + (std::int64_t{p.order[term]} * runs.value() + run) * width);
        SYCLONE_UNROLL
        for (int lane = 0; lane < width; ++lane) sums[lane] += values[lane];
      };
      std::int32_t term = p.starts[row];
      const std::int32_t end = p.starts[row + 1];
      for (; end - term >= in_flight; term += in_flight) {
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead) add(term + ahead);
      }
      for (; term < end; ++term) add(term);
    });
    store_run(p.output, std::int64_t{index} * width, sums);
  }
};

using scatter_kernels =
    KernelList<NumberRows, FindTerms, AddRows, FoldRows<float>, FoldRows<double>,
               FoldRows<std::int64_t>, FoldRows<std::uint64_t>>;

}  // namespace syclone::portable
