// Softmax and layer norm of rows that are too short for a whole sub-group.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/kernels/team.hpp"
#include "backends/gpu/norms.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {

template <int Width, int Runs>
void prefetch(const NormalizeShortRows<Width, Runs>& kernel, const WorkItem& item) {
  const NormalizeProblem& p = kernel.problem;
  const std::uint32_t column = item.index() * 8;
  if (p.scale == nullptr || column >= static_cast<std::uint32_t>(p.columns)) return;
  WorkItem::prefetch(p.scale + column);
  WorkItem::prefetch(p.bias + column);
}

template <int Width, int Runs>
void run(const NormalizeShortRows<Width, Runs>& kernel, const WorkItem& item) {
  const NormalizeProblem& p = kernel.problem;
  const int team = 1 << kernel.team_shift;
  const int thread = item.sub_group() * item.sub_group_size() + item.lane();
  const std::uint32_t row = item.group_from_end() * (item.group_size() >> kernel.team_shift) +
                            (thread >> kernel.team_shift);
  // All of a sub-group must take part in its exchanges.
  const std::uint32_t start = sycl::min(row, p.rows - 1U) * p.columns;
  const auto column_of = [&](int run) { return (run * team + (thread & (team - 1))) * Width; };
  const auto clamped = [&](int run) { return sycl::min(column_of(run), p.columns - Width); };

  std::array<Floats<Width>, Runs> values;
  float first = 0;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    first = convert<float>(p.input.as<Stored>()[start]);
#pragma unroll
    for (int run = 0; run < Runs; ++run)
      values[run] = load_run<Width>(p.input.as<Stored>() + (start + clamped(run)));
  });
  const auto transform = [&](const auto& function) {
#pragma unroll
    for (int index = 0; index < Runs * Width; ++index)
      values[index / Width][index % Width] = function(values[index / Width][index % Width]);
  };
  const auto fold = [&](Fn fn, const auto& term) {
    auto total = neutral_element<float>(fn);
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      float own = term(values[run][0]);
#pragma unroll
      for (int lane = 1; lane < Width; ++lane)
        own = Team::combine(fn, own, term(values[run][lane]));
      total = column_of(run) < p.columns ? Team::combine(fn, total, own) : total;
    }
    for (int distance = team / 2; distance > 0; distance /= 2)
      total = Team::combine(fn, total,
                            sycl::permute_group_by_xor(item.item.get_sub_group(), total, distance));
    return total;
  };
  const auto same = [](float x) { return x; };

  if (p.kind == NormalizeProblem::Kind::layer_norm) {
    const float share = 1 / static_cast<float>(p.columns);
    const float rough = fold(Fn::add, same) * share;
    transform([pivot = is_poor_pivot(first, rough) ? rough : first](float x) { return x - pivot; });
    transform([rest = fold(Fn::add, same) * share](float x) { return x - rest; });
    const float factor =
        1 / sycl::sqrt(fold(Fn::add, [](float x) { return x * x; }) * share + p.epsilon);
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      const Floats<Width> scale = load_run<Width>(p.scale + clamped(run));
      const Floats<Width> bias = load_run<Width>(p.bias + clamped(run));
#pragma unroll
      for (int lane = 0; lane < Width; ++lane)
        values[run][lane] = values[run][lane] * factor * scale[lane] + bias[lane];
    }
  } else {
    transform([top = fold(Fn::maximum, same)](float x) { return x - top; });
    const auto power = [](float x) { return sycl::exp(x); };
    if (p.kind == NormalizeProblem::Kind::log_softmax) {
      transform([shift = sycl::log(fold(Fn::add, power))](float x) { return x - shift; });
    } else {
      transform(power);
      transform([factor = 1 / fold(Fn::add, same)](float x) { return x * factor; });
    }
  }
  if (row >= static_cast<std::uint32_t>(p.rows)) return;
  visit_float(p.output.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      if (column_of(run) < p.columns)
        store_run(p.output.as<Stored>() + (start + column_of(run)), values[run]);
    }
  });
}

namespace {

template <int Width>
bool register_short_rows() {
  return register_kernels(KernelList<NormalizeShortRows<Width, 1>, NormalizeShortRows<Width, 3>,
                                     NormalizeShortRows<Width, 4>>{});
}

[[maybe_unused]] const bool has_short_rows_kernels =
    register_short_rows<1>() && register_short_rows<quad>() && register_short_rows<8>();

}  // namespace
}  // namespace syclone::gpu
