// Reductions along rows, softmax and norms, for any size of sub-group.
// Unless a row fits the registers, each pass reads it again, which the L1 cache serves.
#include <cstdint>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/centre.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/kernels/team.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {
namespace {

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
  float first = 0;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    first = convert<float>(p.input.as<Stored>()[start]);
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
  const auto subtract = [&](float amount) {
#pragma unroll
    for (int index = 0; index < Runs * Width; ++index)
      values[index / Width][index % Width] -= amount;
  };
  float mean = average(unchanged);
  if (!is_poor_pivot(first, mean)) {
    subtract(first);
    mean = average(unchanged);
  }
  subtract(mean);
  const float factor = 1 / sycl::sqrt(average([](float x) { return x * x; }) + p.epsilon);
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    const Floats<Width> scale = load_run<Width>(p.scale + clamped(run));
    const Floats<Width> bias = load_run<Width>(p.bias + clamped(run));
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      values[run][lane] = values[run][lane] * factor * scale[lane] + bias[lane];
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
  const auto fits = [&](std::uint32_t runs) {
    return static_cast<std::uint32_t>(p.columns) <= runs * Width * team.size();
  };
  if (Width == quad && fits(6)) return layer_norm_in_registers<Width, 6>(p, team, start);
  if (fits(8)) return layer_norm_in_registers<Width, 8>(p, team, start);
  const auto size = static_cast<float>(p.columns);
  const Centre centre = Centre::of_row<Width>(team, p, start);
  const float squares =
      team.fold_row<Width>(Fn::add, p.input, start, [&](float x) { return centre(x) * centre(x); });
  const float factor = 1 / sycl::sqrt(squares / size + p.epsilon);
  team.for_each_run<Width>([&](std::uint32_t column) {
    Floats<Width> values = load_run<Width>(p.input, start + column);
    const Floats<Width> scale = load_run<Width>(p.scale + column);
    const Floats<Width> bias = load_run<Width>(p.bias + column);
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      values[lane] = centre(values[lane]) * factor * scale[lane] + bias[lane];
    }
    store_run(p.output, start + column, values);
  });
}

}  // namespace

template <int Width>
void prefetch(const Normalize<Width, true>& p, const WorkItem& item) {
  const std::uint32_t column = (item.group() * RowSchedule::group_size + item.thread()) * 8;
  if (column >= static_cast<std::uint32_t>(p.columns)) return;
  WorkItem::prefetch(p.scale + column);
  WorkItem::prefetch(p.bias + column);
}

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

[[gnu::always_inline]] inline void reduce_columns(Fn fn, const ReduceColumns& p,
                                                  const WorkItem& item) {
  constexpr int strip_quads = ReduceColumns::strip_quads;
  const auto strips = static_cast<std::uint32_t>(p.strips());
  const std::int64_t outer = item.group() / strips;
  const int column =
      static_cast<int>(item.group() % strips * strip_quads + item.thread() % strip_quads) * quad;
  const int slice = item.thread() / strip_quads;
  const auto start = neutral_element<float>(fn);
  Quad totals{{start, start, start, start}};
  const auto take = [&](const Quad& values) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane)
      totals[lane] = Team::combine(fn, totals[lane], values[lane]);
  };
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    const Stored* first =
        p.input.as<Stored>() + outer * p.length * p.inner + sycl::min(column, p.inner - quad);
    constexpr int in_flight = 8;
    constexpr int gap = ReduceColumns::slices;
#pragma nounroll
    for (int step = slice; step < p.length; step += in_flight * gap) {
      std::array<Run<Stored, quad>, in_flight> stored;
#pragma unroll
      for (int index = 0; index < in_flight; ++index)
        stored[index] = *reinterpret_cast<const Run<Stored, quad>*>(
            first + sycl::min(step + index * gap, p.length - 1) * p.inner);
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        if (step + index * gap < p.length) take(convert_run<float>(stored[index]));
      }
    }
  });
  item.local<Quad>()[item.thread()] = totals;
  item.barrier();
  if (slice != 0 || column >= p.inner) return;
#pragma unroll
  for (int other = 1; other < ReduceColumns::slices; ++other)
    take(item.local<Quad>()[other * strip_quads + item.thread()]);
#pragma unroll
  for (float& total : totals) total = p.mean ? total / static_cast<float>(p.length) : total;
  store_run(p.output, outer * p.inner + column, totals);
}

}  // namespace

/// Sums get code of their own, without a choice of function for each element.
void run(const ReduceColumns& p, const WorkItem& item) {
  if (p.fn == Fn::add) return reduce_columns(Fn::add, p, item);
  reduce_columns(p.fn, p, item);
}

template <int Width>
void run(const RmsNorm<Width>& p, const WorkItem& item) {
  const Team team(item, p.columns);
  team.for_each_row(p.rows, [&](std::uint32_t /*row*/, std::int64_t start) {
    const float squares =
        team.fold_row<Width>(Fn::add, p.input, start, [](float x) { return x * x; });
    const float factor = 1 / square_root(squares / static_cast<float>(p.columns) + p.epsilon);
    team.for_each_run<Width>([&](std::uint32_t column) {
      Floats<Width> values = load_run<Width>(p.input, start + column);
      const Floats<Width> scale = load_run<Width>(p.scale + column);
      const Floats<Width> residual =
          p.residual ? load_run<Width>(p.residual, start + column) : Floats<Width>{};
#pragma unroll
      for (int lane = 0; lane < Width; ++lane)
        values[lane] = values[lane] * factor * scale[lane] + residual[lane];
      store_run(p.output, start + column, values);
    });
  });
}

template <int Width>
void prefetch(const RmsNorm<Width>& p, const WorkItem& item) {
  constexpr int line = row_bytes / sizeof(float);
  for (int column = item.thread() * line; item.group() == 0 && column < p.columns;
       column += item.group_size() * line)
    WorkItem::prefetch(p.scale + column);
}

namespace {
[[maybe_unused]] const bool has_rows_kernels = register_kernels(
    KernelList<Normalize<1, false>, Normalize<quad, false>, Normalize<1, true>,
               Normalize<quad, true>, RmsNorm<1>, RmsNorm<8>, ReduceRows, ReduceColumns>{});
}

}  // namespace syclone::gpu
