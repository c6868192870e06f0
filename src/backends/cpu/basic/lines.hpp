// Kernels that walk along one axis of a dense [outer, length, inner] array, or through a mask.
// Their elements are of a type for which `is_number` holds.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/reduce/portable/compact.hpp"
#include "ops/reduce/portable/scan.hpp"

namespace syclone::cpu {

/// An item is a strip of the inner positions, for one outer one.
template <class Problem>
struct Stripped : Chunked<Problem> {
  static constexpr std::int32_t strip = 1024;

  Stripped(const Problem& p, int threads)
      : Chunked<Problem>{p,
                         {std::int64_t{p.outer} * ceil_div(p.inner, strip),
                          std::int64_t{p.length} * std::min(p.inner, strip), threads}} {}
};

struct Scan : Stripped<ScanProblem> {
  using Stripped::Stripped;
  void run(std::int64_t task) const;
};

/// The input and the output have one type. `Reduce` is for floats.
struct Fold : Stripped<ReduceProblem> {
  using Stripped::Stripped;
  void run(std::int64_t task) const;
};

/// See `ops::ExtremePosition`. The output is int64.
struct FindExtreme : Stripped<ReduceProblem> {
  FindExtreme(const ReduceProblem& p, bool last, int threads) : Stripped(p, threads), last(last) {}
  void run(std::int64_t task) const;

  bool last;
};

struct CountTrue : Chunked<portable::CountTrue> {
  void run(std::int64_t task) const;
};

struct LocateTrue : Chunked<portable::LocateTrue> {
  void run(std::int64_t task) const;
};

}  // namespace syclone::cpu
