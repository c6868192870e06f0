// Adding rows to those of a table that indices name, as an embedding's gradient does. The indices
// are sorted, so that each row of the table gathers its own terms in a fixed order.
#pragma once

#include <cstdint>

#include "ops/kernels/run.hpp"
#include "ops/movement/portable/gather.hpp"

namespace syclone::portable {

/// Makes row numbers of indices, which may count from the end.
struct NumberRows {
  Lookup lookup;
  std::int32_t* rows;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    std::int64_t row = 0;
    lookup.advance(static_cast<std::int32_t>(index), row);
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

/// An index is a run of `Width` columns of the table.
template <int Width>
struct AddRows {
  Source table;  ///< Dense, or one element for all.
  bool is_uniform;
  Source terms;
  const std::int32_t* order;
  const std::int32_t* starts;
  Sink output;
  Divisor runs;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    constexpr int in_flight = 8;
    std::uint32_t row = index;
    const std::int32_t run = runs.peel(row);
    Floats<Width> sums;
    if (is_uniform) {
      sums.fill(load_run<1>(table, 0)[0]);
    } else {
      sums = load_run<Width>(table, std::int64_t{index} * Width);
    }
    visit_float(terms.type, [&]<class Stored>(Stored) {
      const auto add = [&](std::int32_t term) {
        const auto values = load_run<Width>(
            terms.as<Stored>() + (std::int64_t{order[term]} * runs.value() + run) * Width);
        SYCLONE_UNROLL
        for (int lane = 0; lane < Width; ++lane) sums[lane] += values[lane];
      };
      std::int32_t term = starts[row];
      const std::int32_t end = starts[row + 1];
      for (; end - term >= in_flight; term += in_flight) {
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead) add(term + ahead);
      }
      for (; term < end; ++term) add(term);
    });
    store_run(output, std::int64_t{index} * Width, sums);
  }
};

using embed_kernels = KernelList<NumberRows, FindTerms, AddRows<1>, AddRows<8>>;

}  // namespace syclone::portable
