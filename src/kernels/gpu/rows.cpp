// Reductions along rows, softmax and layer normalisation, for any size of sub-group.
// Unless a row fits the registers, each pass reads it again, which the L1 cache serves.
#include <cstdint>

#include "kernels/gpu/entry.hpp"
#include "kernels/gpu/floats.hpp"
#include "kernels/gpu/kernels.hpp"

namespace syclone::gpu {
namespace {

/// The work-items that share a row.
class Team {
 public:
  Team(const WorkItem& item, std::int32_t columns)
      : item_(item), columns_(columns), whole_group_(columns >= RowSchedule::long_row) {}

  /// Calls `body(start)` with the position of each of the team's rows.
  template <class Body>
  void for_each_row(std::uint32_t rows, const Body& body) const {
    const auto sub_group = item_.item.get_sub_group();
    const std::uint32_t teams = whole_group_ ? 1 : sub_group.get_group_linear_range();
    const std::uint32_t team = whole_group_ ? 0 : sub_group.get_group_linear_id();
    const std::uint32_t step = item_.item.get_group_range(0) * teams;
    for (std::uint32_t row = item_.group() * teams + team; row < rows; row += step) {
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
    return whole_group_ ? RowSchedule::group_size
                        : item_.item.get_sub_group().get_local_linear_range();
  }

  [[nodiscard]] std::uint32_t rank() const {
    return whole_group_ ? item_.thread() : item_.item.get_sub_group().get_local_linear_id();
  }

  /// Folds the team's values, in a fixed order, and gives each member the result.
  [[nodiscard]] float fold(Fn fn, float value) const {
    const auto sub_group = item_.item.get_sub_group();
    for (auto distance = sub_group.get_local_linear_range() / 2; distance > 0; distance /= 2) {
      value = combine(fn, value, sycl::permute_group_by_xor(sub_group, value, distance));
    }
    if (!whole_group_) return value;
    auto* parts = item_.local<float>();
    item_.barrier();
    if (sub_group.leader()) parts[sub_group.get_group_linear_id()] = value;
    item_.barrier();
    value = parts[0];
    for (std::uint32_t part = 1; part < sub_group.get_group_linear_range(); ++part) {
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

 private:
  static float combine(Fn fn, float a, float b) {
    if (fn == Fn::add) return a + b;
    if (fn == Fn::mul) return a * b;
    return fn == Fn::maximum ? apply_fusible(Fn::maximum, a, b) : apply_fusible(Fn::minimum, a, b);
  }

  const WorkItem& item_;
  std::uint32_t columns_;
  bool whole_group_;
};

constexpr auto unchanged = [](float x) { return x; };

template <int Width>
void softmax_row(const NormalizeProblem& p, const Team& team, std::int64_t start) {
  const float top = team.fold_row<Width>(Fn::maximum, p.input, start, unchanged);
  const float sum =
      team.fold_row<Width>(Fn::add, p.input, start, [&](float x) { return sycl::exp(x - top); });
  const bool logarithm = p.kind == NormalizeProblem::Kind::log_softmax;
  const float factor = logarithm ? sycl::log(sum) : 1 / sum;
  team.for_each_run<Width>([&](std::uint32_t column) {
    Floats<Width> values = load_run<Width>(p.input, start + column);
#pragma unroll
    for (float& x : values) x = logarithm ? x - top - factor : sycl::exp(x - top) * factor;
    store_run(p.output, start + column, values);
  });
}

/// Reads the row once, with all loads in flight together. Each work-item holds up to `Runs` runs.
template <int Width, int Runs>
void layer_norm_in_registers(const NormalizeProblem& p, const Team& team, std::int64_t start) {
  const auto columns = static_cast<std::uint32_t>(p.columns);
  const auto column_of = [&](int run) { return (run * team.size() + team.rank()) * Width; };
  const auto clamped = [&](int run) { return sycl::min(column_of(run), columns - Width); };
  std::array<Floats<Width>, Runs> values;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int run = 0; run < Runs; ++run)
      values[run] = load_run<Width>(p.input.as<Stored>() + start + clamped(run));
  });
  const auto average = [&](const auto& term) {
    float total = 0;
#pragma unroll
    for (int index = 0; index < Runs * Width; ++index)
      total += column_of(index / Width) < columns ? term(values[index / Width][index % Width]) : 0;
    return team.fold(Fn::add, total) / static_cast<float>(columns);
  };
  const float mean = average(unchanged);
  const float factor =
      1 / sycl::sqrt(average([&](float x) { return (x - mean) * (x - mean); }) + p.epsilon);
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    const Floats<Width> scale = load_run<Width>(p.scale + clamped(run));
    const Floats<Width> bias = load_run<Width>(p.bias + clamped(run));
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      values[run][lane] = (values[run][lane] - mean) * factor * scale[lane] + bias[lane];
  }
  visit_float(p.output.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      if (column_of(run) < columns)
        store_run(p.output.as<Stored>() + start + column_of(run), values[run]);
    }
  });
}

template <int Width>
void layer_norm_row(const NormalizeProblem& p, const Team& team, std::int64_t start) {
  constexpr int held_runs = 8;
  if (static_cast<std::uint32_t>(p.columns) <= held_runs * Width * team.size())
    return layer_norm_in_registers<Width, held_runs>(p, team, start);
  const auto size = static_cast<float>(p.columns);
  const float mean = team.fold_row<Width>(Fn::add, p.input, start, unchanged) / size;
  const float squares = team.fold_row<Width>(Fn::add, p.input, start,
                                             [&](float x) { return (x - mean) * (x - mean); });
  const float factor = 1 / sycl::sqrt(squares / size + p.epsilon);
  team.for_each_run<Width>([&](std::uint32_t column) {
    Floats<Width> values = load_run<Width>(p.input, start + column);
    const Floats<Width> scale = load_run<Width>(p.scale + column);
    const Floats<Width> bias = load_run<Width>(p.bias + column);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      values[lane] = (values[lane] - mean) * factor * scale[lane] + bias[lane];
    }
    store_run(p.output, start + column, values);
  });
}

}  // namespace

template <int Width, bool IsLayerNorm>
void run(const Normalize<Width, IsLayerNorm>& p, const WorkItem& item) {
  const Team team(item, p.columns);
  team.for_each_row(p.rows, [&](std::uint32_t /*row*/, std::int64_t start) {
    if constexpr (IsLayerNorm) {
      layer_norm_row<Width>(p, team, start);
    } else {
      softmax_row<Width>(p, team, start);
    }
  });
}

void run(const ReduceRows& p, const WorkItem& item) {
  const Team team(item, p.length);
  team.for_each_row(p.outer, [&](std::uint32_t row, std::int64_t start) {
    const float total = p.length % quad == 0 ? team.fold_row<quad>(p.fn, p.input, start, unchanged)
                                             : team.fold_row<1>(p.fn, p.input, start, unchanged);
    if (team.rank() == 0)
      p.output.store(row, p.mean ? total / static_cast<float>(p.length) : total);
  });
}

namespace {
[[maybe_unused]] const bool registered =
    register_kernels(KernelList<Normalize<1, false>, Normalize<quad, false>, Normalize<1, true>,
                                Normalize<quad, true>, ReduceRows>{});
}

}  // namespace syclone::gpu
