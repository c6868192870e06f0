// A sub-group of any size, or a whole work-group, working along one row.
#pragma once

#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"

namespace syclone::gpu {

/// The work-items that share a row. A whole group folds through the first floats of local memory.
class Team {
 public:
  Team(const WorkItem& item, std::int32_t columns)
      : item_(item), columns_(columns), whole_group_(columns >= RowSchedule::long_row) {}

  static Team whole_group(const WorkItem& item) { return {item, RowSchedule::long_row}; }

  /// Calls `body(row, start)` with the position of each of the team's rows.
  template <class Body>
  void for_each_row(std::uint32_t rows, const Body& body) const {
    const std::uint32_t teams = whole_group_ ? 1 : sub_groups();
    const std::uint32_t team = whole_group_ ? 0 : item_.sub_group();
    const std::uint32_t step = item_.groups() * teams;
    for (std::uint32_t row = item_.group_from_end() * teams + team; row < rows; row += step) {
      body(row, std::int64_t{row} * columns_);
    }
  }

  /// Calls `body(column)` for this work-item's runs of a row.
  template <int Width, class Body>
  void for_each_run(const Body& body) const {
    for (std::uint32_t column = rank() * Width; column < columns_; column += size() * Width)
      body(column);
  }

  [[nodiscard]] std::uint32_t size() const {
    return whole_group_ ? item_.group_size() : item_.sub_group_size();
  }

  [[nodiscard]] std::uint32_t rank() const { return whole_group_ ? item_.thread() : item_.lane(); }

  /// Folds the team's values, in a fixed order, and gives each member the result.
  [[nodiscard]] float fold(Fn fn, float value) const {
    const auto sub_group = item_.item.get_sub_group();
    for (int distance = item_.sub_group_size() / 2; distance > 0; distance /= 2) {
      value = combine(fn, value, sycl::permute_group_by_xor(sub_group, value, distance));
    }
    if (!whole_group_) return value;
    auto* parts = item_.local<float>();
    item_.barrier();
    if (item_.lane() == 0) parts[item_.sub_group()] = value;
    item_.barrier();
    value = parts[0];
    for (std::uint32_t part = 1; part < sub_groups(); ++part) {
      value = combine(fn, value, parts[part]);
    }
    return value;
  }

  /// Folds `term(x)` over the row of `input` that begins at `start`.
  template <int Width, class Term>
  [[nodiscard]] float fold_row(Fn fn, const Source& input, std::int64_t start,
                               const Term& term) const {
    auto total = neutral_element<float>(fn);
    for_each_run<Width>([&](std::uint32_t column) {
      const Floats<Width> values = load_run<Width>(input, start + column);
#pragma unroll
      for (const float value : values) total = combine(fn, total, term(value));
    });
    return fold(fn, total);
  }

  static float combine(Fn fn, float a, float b) {
    if (fn == Fn::add) return a + b;
    if (fn == Fn::mul) return a * b;
    return fn == Fn::maximum ? apply_fusible(Fn::maximum, a, b) : apply_fusible(Fn::minimum, a, b);
  }

 private:
  [[nodiscard]] std::uint32_t sub_groups() const {
    return item_.group_size() / item_.sub_group_size();
  }

  const WorkItem& item_;
  std::uint32_t columns_;
  bool whole_group_;
};

}  // namespace syclone::gpu
