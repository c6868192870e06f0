// The gradients of softmax and layer normalisation, and the long sums that gradients are made of.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/centre.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/kernels/team.hpp"
#include "backends/gpu/training.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {

/// Each pass reads the row again, which the L1 cache serves.
template <int Width>
void run(const NormalizeGradient<Width>& kernel, const WorkItem& item) {
  using Kind = NormalizeProblem::Kind;
  const NormalizeProblem& p = kernel.forward;
  const Team team(item, p.columns);
  team.for_each_row(p.rows, [&](std::uint32_t /*row*/, std::int64_t start) {
    const auto size = static_cast<float>(p.columns);
    const bool is_layer_norm = p.kind == Kind::layer_norm;
    const Centre centre = is_layer_norm ? Centre::of_row<Width>(team, p, start) : Centre{};
    const auto for_each_pair = [&](const auto& body) {
      team.for_each_run<Width>([&](std::uint32_t column) {
        Floats<Width> x = load_run<Width>(p.input, start + column);
        Floats<Width> g = load_run<Width>(kernel.seed, start + column);
        if (is_layer_norm) {
          const Floats<Width> scale = load_run<Width>(p.scale + column);
#pragma unroll
          for (int lane = 0; lane < Width; ++lane) {
            x[lane] = centre(x[lane]);
            g[lane] *= scale[lane];
          }
        }
        body(column, x, g);
      });
    };
    float sum = 0;
    float dot = 0;
    float squares = 0;
    for_each_pair([&](std::uint32_t /*column*/, const Floats<Width>& x, const Floats<Width>& g) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        sum += g[lane];
        dot += g[lane] * x[lane];
        squares += x[lane] * x[lane];
      }
    });
    sum = team.fold(Fn::add, sum);
    dot = team.fold(Fn::add, dot);
    const float factor = 1 / sycl::sqrt(team.fold(Fn::add, squares) / size + p.epsilon);
    const float shift = sum / size;
    const float stretch = dot / size * factor * factor;
    for_each_pair([&](std::uint32_t column, const Floats<Width>& x, Floats<Width> g) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        g[lane] = is_layer_norm             ? (g[lane] - shift - x[lane] * stretch) * factor
                  : p.kind == Kind::softmax ? (g[lane] - dot) * x[lane]
                                            : g[lane] - sycl::exp(x[lane]) * sum;
      }
      store_run(p.output, start + column, g);
    });
  });
}

void run(const PartialSums& p, const WorkItem& item) {
  using Kind = PartialSumProblem::Kind;
  constexpr int in_flight = PartialSums::in_flight;
  const int strip_quads = PartialSums::strip_quads(p.inner);
  const int slices = PartialSums::group_size / strip_quads;
  const auto strips = static_cast<std::uint32_t>(p.strips());
  const std::uint32_t part = item.group_from_end() / strips;
  const int column =
      static_cast<int>(item.group_from_end() % strips * strip_quads + item.thread() % strip_quads) *
      quad;
  const int slice = item.thread() / strip_quads;
  const std::int64_t origin =
      std::int64_t{part / p.parts()} * p.length * p.inner + sycl::min(column, p.inner - quad);
  const int first = static_cast<int>(part % p.parts()) * p.part_rows;
  const int rows = sycl::min(p.part_rows, p.length - first);

  const bool is_moments = p.kind == Kind::moments;
  Quad pivot{};
  if (is_moments) {
    const auto places = pivot_rows(p.length);
    const Quad a = load_run<quad>(p.input, origin + places[0] * p.inner);
    const Quad b = load_run<quad>(p.input, origin + places[1] * p.inner);
    const Quad c = load_run<quad>(p.input, origin + places[2] * p.inner);
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) pivot[lane] = median(a[lane], b[lane], c[lane]);
  }
  Quad sums{};
  Quad products{};
#pragma nounroll
  for (int row = slice; row < rows; row += in_flight * slices) {
    const auto load = [&](const Source& source) {
      std::array<Quad, in_flight> values;
      visit_float(source.type, [&]<class Stored>(Stored) {
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          values[i] = load_run<quad>(source.as<Stored>() + origin +
                                     (first + sycl::min(row + i * slices, rows - 1)) * p.inner);
        }
      });
      return values;
    };
    const std::array<Quad, in_flight> terms = load(p.input);
    const auto add = [&](const auto& factor_of) {
#pragma unroll
      for (int index = 0; index < in_flight * quad; ++index) {
        const int lane = index % quad;
        const bool is_inside = row + index / quad * slices < rows;
        const float term = is_inside ? terms[index / quad][lane] - pivot[lane] : 0;
        const float factor = is_inside ? factor_of(index / quad, lane, term) : 0;
        sums[lane] += factor;
        products[lane] += term * factor;
      }
    };
    if (p.factors) {
      const std::array<Quad, in_flight> factors = load(p.factors);
      add([&](int i, int lane, float /*term*/) { return factors[i][lane]; });
    } else {
      add([](int /*i*/, int /*lane*/, float term) { return term; });
    }
  }

  Quad* const shared = item.local<Quad>();
  shared[item.thread()] = p.kind == Kind::products ? products : sums;
  shared[PartialSums::group_size + item.thread()] = products;
  item.barrier();
  // The first slice adds up the sums, and the second the products.
  if (slice >= p.sums() || column >= p.inner) return;
  Quad total{};
  for (int other = 0; other < slices; ++other) {
    const Quad term =
        shared[slice * PartialSums::group_size + other * strip_quads + item.thread() % strip_quads];
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) total[lane] += term[lane] * p.scale;
  }
  store_run(p.partial + (std::int64_t{part} * p.sums() + slice) * p.inner + column, total);
}

namespace {
[[maybe_unused]] const bool has_gradients_kernels =
    register_kernels(KernelList<NormalizeGradient<1>, NormalizeGradient<quad>, PartialSums>{});
}

}  // namespace syclone::gpu
