// All gradients of a layer norm or an RMS norm in one pass, and the cross-entropy of long rows.
#include <array>
#include <cstdint>
#include <limits>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/octets.hpp"
#include "backends/gpu/kernels/team.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {
namespace {

/// Sums each of `values` over a team. Rounds take turns with two halves of local memory, and so
/// need one barrier each.
template <std::size_t Count>
void sum_over_team(std::array<Quad, Count>& values, const WorkItem& item, int team_size,
                   int round) {
  const auto sub_group = item.item.get_sub_group();
  const int members = team_size / item.sub_group_size();
  Quad* const shared = item.local<Quad>() + round % 2 * max_group_size;
#pragma unroll
  for (std::size_t index = 0; index < Count; ++index) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) {
      float& value = values[index][lane];
      for (int distance = item.sub_group_size() / 2; distance > 0; distance /= 2)
        value += sycl::permute_group_by_xor(sub_group, value, distance);
    }
    if (item.lane() == 0) shared[item.sub_group() * Count + index] = values[index];
  }
  item.barrier();
  values = {};
  const Quad* terms = shared + item.thread() / team_size * members * Count;
#pragma nounroll
  for (int member = 0; member < members; ++member, terms += Count) {
#pragma unroll
    for (std::size_t index = 0; index < Count * quad; ++index)
      values[index / quad][index % quad] += terms[index / quad][index % quad];
  }
}

/// Adds a work-item's sums of a run to those of its twins in the other teams. The first team has
/// the result.
void sum_over_teams(Octet& sums, const WorkItem& item, int team_size) {
  item.barrier();
  item.local<Octet>()[item.thread()] = sums;
  item.barrier();
  for (int twin = item.thread() + team_size; twin < item.group_size(); twin += team_size) {
#pragma unroll
    for (int lane = 0; lane < octet; ++lane) sums[lane] += item.local<Octet>()[twin][lane];
  }
}

}  // namespace

template <int Runs, bool SumsColumns>
void run(const RowNormGradient<Runs, SumsColumns>& p, const WorkItem& item) {
  constexpr int at_once = RowNormGradient<Runs, SumsColumns>::rows_at_once;
  enum Sum : std::uint8_t { of_x, of_squares, of_g, of_products };
  const int team = item.thread() / p.team_size;
  const auto column_of = [&](int run) {
    return (item.thread() % p.team_size + run * p.team_size) * octet;
  };
  const auto is_inside = [&](int run) { return column_of(run) < p.columns; };
  const auto inner_column = [&](int run) { return sycl::min(column_of(run), p.columns - octet); };
  std::array<Octet, Runs> scale;
#pragma unroll
  for (int run = 0; run < Runs; ++run) scale[run] = load_run<octet>(p.scale + inner_column(run));
  std::array<std::array<Octet, 3>, Runs> columns{};
  const auto places = pivot_rows(p.columns);
  const float share = 1 / static_cast<float>(p.columns);

  int round = 0;
#pragma nounroll
  for (int first = static_cast<int>(item.group()) * p.teams * at_once; first < p.rows;
       first += p.groups * p.teams * at_once, ++round) {
    // The last rows, which are still in the cache, come first.
    const auto row_of = [&](int index) { return p.rows - 1 - (first + team * at_once + index); };
    const auto start_of = [&](int index) {
      return std::int64_t{sycl::max(row_of(index), 0)} * p.columns;
    };
    std::array<std::array<RawOctet, 3>, at_once * Runs> raw;
    std::array<float, at_once> pivots{};
#pragma unroll
    for (int index = 0; index < at_once * Runs; ++index) {
      const std::int64_t position = start_of(index / Runs) + inner_column(index % Runs);
      raw[index][0] = {p.input, position};
      raw[index][1] = {p.seed, position};
      if (p.addend) raw[index][2] = {p.addend, position};
    }
    // The barrier keeps loads from running ahead, so the next round's rows are asked for now.
#pragma unroll
    for (int index = 0; index < at_once * Runs; ++index) {
      const int row = row_of(index / Runs) - p.groups * p.teams * at_once;
      if (row < 0 || item.thread() % 4 != 0) continue;
      const auto prefetch = [&](const Source& source) {
        WorkItem::prefetch(source.as<char>() +
                           (std::int64_t{row} * p.columns + inner_column(index % Runs)) *
                               (source.type == DType::float32 ? 4 : 2));
      };
      prefetch(p.input);
      prefetch(p.seed);
      if (p.addend) prefetch(p.addend);
    }
    if (p.centres) {
      visit_float(p.input.type, [&]<class Stored>(Stored) {
#pragma unroll
        for (int index = 0; index < at_once; ++index) {
          const auto at = [&](int place) {
            return load_run<1>(p.input.template as<Stored>() + start_of(index) + places[place])[0];
          };
          pivots[index] = median(at(0), at(1), at(2));
        }
      });
    }

    std::array<Octet, at_once * Runs> x;
    std::array<Octet, at_once * Runs> g;
    std::array<Quad, at_once> sums{};
#pragma unroll
    for (int index = 0; index < at_once * Runs; ++index) {
      x[index] = raw[index][0].floats(p.input.type);
      g[index] = raw[index][1].floats(p.seed.type);
      if (!is_inside(index % Runs)) continue;
      Quad& own = sums[index / Runs];
#pragma unroll
      for (int lane = 0; lane < octet; ++lane) {
        const float difference = x[index][lane] -= pivots[index / Runs];
        const float scaled = g[index][lane] * scale[index % Runs][lane];
        own[of_x] += difference;
        own[of_squares] = sycl::fma(difference, difference, own[of_squares]);
        own[of_g] += scaled;
        own[of_products] = sycl::fma(scaled, difference, own[of_products]);
      }
    }
    sum_over_team(sums, item, p.team_size, round);

#pragma unroll
    for (int index = 0; index < at_once * Runs; ++index) {
      const int run = index % Runs;
      if (!is_inside(run) || row_of(index / Runs) < 0) continue;
      const Quad& own = sums[index / Runs];
      const float offset = p.centres ? own[of_x] * share : 0;
      const float shift = p.centres ? own[of_g] * share : 0;
      const float reciprocal =
          sycl::rsqrt(greater(own[of_squares] * share - offset * offset, 0.0F) + p.epsilon);
      const float stretch = (own[of_products] * share - offset * shift) * reciprocal;
      Octet result = raw[index][2].floats(p.addend.type);
#pragma unroll
      for (int lane = 0; lane < octet; ++lane) {
        const float standard = (x[index][lane] - offset) * reciprocal;
        const float centred = sycl::fma(g[index][lane], scale[run][lane], -shift);
        result[lane] = sycl::fma(sycl::fma(-standard, stretch, centred), reciprocal, result[lane]);
        if constexpr (SumsColumns) {
          columns[run][0][lane] = sycl::fma(g[index][lane], standard, columns[run][0][lane]);
          columns[run][1][lane] += g[index][lane];
          columns[run][2][lane] += result[lane];
        }
      }
      store_run(p.output, start_of(index / Runs) + column_of(run), result);
    }
  }

  if constexpr (SumsColumns) {
#pragma unroll
    for (int index = 0; index < Runs * 3; ++index) {
      Octet& sums = columns[index / 3][index % 3];
      sum_over_teams(sums, item, p.team_size);
      if (team == 0 && is_inside(index / 3))
        store_run(p.partial + (std::int64_t{item.group()} * 3 + index % 3) * p.columns +
                      column_of(index / 3),
                  sums);
    }
  }
}

/// Each work-item scales its sum down whenever it meets a greater logit.
template <int Width>
void run(const CrossEntropy<Width>& p, const WorkItem& item) {
  constexpr int in_flight = 4;
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::uint32_t row = item.group_from_end();
  const std::int64_t start = std::int64_t{row} * p.columns;
  const int stride = item.group_size() * Width;
  float top = std::numeric_limits<float>::lowest();
  float total = 0;
  visit_float(p.logits.type, [&]<class Stored>(Stored) {
#pragma nounroll
    for (int first = item.thread() * Width; first < p.columns; first += in_flight * stride) {
      std::array<Floats<Width>, in_flight> x;
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        x[index] = load_run<Width>(p.logits.template as<Stored>() + start +
                                   sycl::min(first + index * stride, p.columns - Width));
      }
      const float before = top;
#pragma unroll
      for (int index = 0; index < in_flight * Width; ++index) {
        float& value = x[index / Width][index % Width];
        if (first + index / Width * stride >= p.columns) value = -infinity;
        top = sycl::fmax(top, value);
      }
      total *= sycl::native::exp(before - top);
#pragma unroll
      for (int index = 0; index < in_flight * Width; ++index)
        total += sycl::native::exp(x[index / Width][index % Width] - top);
    }
  });
  const Team team = Team::whole_group(item);
  const float greatest = team.fold(Fn::maximum, top);
  const float logarithm = sycl::log(team.fold(Fn::add, total * sycl::exp(top - greatest)));
  if (item.thread() != 0) return;
  // A run that has failed goes on with anything for a class.
  const float column =
      sycl::fmin(sycl::fmax(p.classes[row], 0.0F), static_cast<float>(p.columns - 1));
  const float own = load_run<1>(p.logits, start + static_cast<int>(column))[0];
  p.results[0][row] = greatest - own + logarithm;
  p.results[1][row] = greatest;
  p.results[2][row] = logarithm;
}

namespace {
[[maybe_unused]] const bool has_row_gradients_kernels = register_kernels(
    KernelList<RowNormGradient<1, false>, RowNormGradient<1, true>, RowNormGradient<2, false>,
               RowNormGradient<2, true>, RowNormGradient<4, false>, RowNormGradient<4, true>,
               CrossEntropy<1>, CrossEntropy<octet>>{});
}

}  // namespace syclone::gpu
