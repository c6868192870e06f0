// Attention for one query. In each round, every work-item scores a key, and then adds up a quad of
// the values of several.
#include <cstdint>
#include <limits>

#include "kernels/gpu/kernels.hpp"
#include "kernels/gpu/team.hpp"

namespace syclone::gpu {
namespace {

constexpr int group_size = AttendAlone::group_size;
constexpr float infinity = std::numeric_limits<float>::infinity();

std::int32_t row_at(const AttentionProblem::Matrices& matrices, int batch, int row) {
  return matrices.batch_at(batch) + row * matrices.row_stride;
}

float score(const AttentionProblem& p, int batch, int query, int key) {
  const float bias = p.bias.data ? p.bias.data.as<float>()[row_at(p.bias, batch, query) + key] : 0;
  const bool is_masked =
      p.mask.data && p.mask.data.as<float>()[row_at(p.mask, batch, query) + key] == 0;
  float sum = 0;
  visit_float(p.q.data.type, [&]<class Q>(Q) {
    visit_float(p.k.data.type, [&]<class K>(K) {
      const Q* q = p.q.data.as<Q>() + row_at(p.q, batch, query);
      const K* k = p.k.data.as<K>() + row_at(p.k, batch, key);
#pragma unroll 8
      for (int column = 0; column < p.depth; column += quad) {
        const Quad left = load_run<quad>(q + column);
        const Quad right = load_run<quad>(k + column);
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) sum = sycl::fma(left[lane], right[lane], sum);
      }
    });
  });
  if (is_masked) return p.scoring.filler + (p.scoring.fills_first ? bias : 0);
  return sycl::fma(sum, p.scoring.scale, bias);
}

}  // namespace

void run(const AttendAlone& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem;
  std::uint32_t group = item.group();
  const int query = kernel.queries.peel(group);
  const auto batch = static_cast<int>(group);
  const Team team = Team::whole_group(item);
  float* const weights = item.local<float>() + group_size;
  float* const parts = weights + group_size;
  const int quads = p.value_depth / quad;
  const int slices = group_size / quads;
  const int slice = item.thread() / quads;
  const int column = item.thread() % quads * quad;

  float top = -infinity;
  float total = 0;
  Quad sums{};
  for (int first = 0; first < p.keys; first += group_size) {
    const int count = sycl::min(group_size, p.keys - first);
    const float x =
        item.thread() < count ? score(p, batch, query, first + item.thread()) : -infinity;
    const float new_top = greater(top, team.fold(Fn::maximum, x));
    // While all scores are minus infinity, their weights are zero and later keys may count.
    const float shift = new_top == -infinity ? 0 : new_top;
    const float decay = sycl::exp(top - shift);
    top = new_top;
    weights[item.thread()] = sycl::exp(x - shift);
    total = total * decay + weights[item.thread()];
    item.barrier();

#pragma unroll
    for (float& sum : sums) sum *= decay;
    visit_float(p.v.data.type, [&]<class V>(V) {
      const V* v = p.v.data.as<V>() + row_at(p.v, batch, first) + column;
#pragma unroll 8
      for (int key = slice < slices ? slice : count; key < count; key += slices) {
        const Quad values = load_run<quad>(v + key * p.v.row_stride);
#pragma unroll
        for (int lane = 0; lane < quad; ++lane)
          sums[lane] = sycl::fma(weights[key], values[lane], sums[lane]);
      }
    });
  }

  store_run(parts + item.thread() * quad, sums);
  total = team.fold(Fn::add, total);
  if (item.thread() >= p.value_depth) return;
  float sum = 0;
  for (int part = 0; part < slices; ++part) sum += parts[part * p.value_depth + item.thread()];
  store_run(p.output, p.output_at(batch) + query * p.output_row_stride + item.thread(),
            Floats<1>{{p.scoring.zeroes_nan && !(total > 0) ? 0 : sum / total}});
}

namespace {
[[maybe_unused]] const bool registered = register_kernels(KernelList<AttendAlone>{});
}

}  // namespace syclone::gpu
