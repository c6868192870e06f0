// Attention for one query. A round takes a key for each work-item, and several work-items read each
// row of keys or values together.
#include <array>
#include <cstdint>
#include <limits>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/team.hpp"

namespace syclone::gpu {
namespace {

constexpr int group_size = AttendAlone::group_size;
constexpr int width = AttendAlone::part_width;
constexpr float infinity = std::numeric_limits<float>::infinity();

using Part = Floats<width>;

std::int32_t row_at(const AttentionProblem::Matrices& matrices, int batch, int row) {
  return matrices.batch_at(batch) + row * matrices.row_stride;
}

/// A work-item has the same part of every `slices`th row.
struct RowShare {
  RowShare(int thread, int columns)
      : parts(columns / width),
        slices(group_size / parts),
        part(thread % parts),
        slice(thread / parts) {}

  /// Calls `body(row, part)` for its parts of `count` rows, with several loads in flight.
  template <class Body>
  void for_each(const AttentionProblem::Matrices& matrices, int batch, int first, int count,
                const Body& body) const {
    constexpr int in_flight = 8;
    if (slice >= slices) return;
    visit_float(matrices.data.type, [&]<class Stored>(Stored) {
      const Stored* rows =
          matrices.data.as<Stored>() + row_at(matrices, batch, first) + part * width;
#pragma nounroll
      for (int row = slice; row < count; row += in_flight * slices) {
        std::array<Part, in_flight> loaded;
#pragma unroll
        for (int index = 0; index < in_flight; ++index)
          loaded[index] = load_run<width>(rows + sycl::min(row + index * slices, count - 1) *
                                                     matrices.row_stride);
#pragma unroll
        for (int index = 0; index < in_flight; ++index) {
          if (row + index * slices < count) body(row + index * slices, loaded[index]);
        }
      }
    });
  }

  int parts;
  int slices;
  int part;
  int slice;
};

float adjust(const AttentionProblem& p, int batch, int query, int key, float sum) {
  const float bias = p.bias.data ? p.bias.data.as<float>()[row_at(p.bias, batch, query) + key] : 0;
  if (p.mask.data && p.mask.data.as<float>()[row_at(p.mask, batch, query) + key] == 0)
    return p.scoring.filler + (p.scoring.fills_first ? bias : 0);
  return sycl::fma(sum, p.scoring.scale, bias);
}

void prefetch_rows(const AttentionProblem::Matrices& matrices, int batch, int rows, int columns,
                   int thread) {
  constexpr int max_rows = 4 * group_size;
  visit_float(matrices.data.type, [&]<class Stored>(Stored) {
    const Stored* first = matrices.data.as<Stored>() + matrices.batch_at(batch);
    for (int row = thread; row < sycl::min(rows, int{max_rows}); row += group_size) {
      for (int column = 0; column < columns; column += row_bytes / sizeof(Stored))
        WorkItem::prefetch(first + row * matrices.row_stride + column);
    }
  });
}

}  // namespace

void prefetch(const AttendAlone& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem;
  std::uint32_t batch = item.group();
  kernel.queries.peel(batch);
  prefetch_rows(p.k, static_cast<int>(batch), p.keys, p.depth, item.thread());
  prefetch_rows(p.v, static_cast<int>(batch), p.keys, p.value_depth, item.thread());
}

void run(const AttendAlone& kernel, const WorkItem& item) {
  const AttentionProblem& p = kernel.problem;
  std::uint32_t group = item.group();
  const int query = kernel.queries.peel(group);
  const auto batch = static_cast<int>(group);
  const int thread = item.thread();
  const Team team = Team::whole_group(item);
  float* const weights = item.local<float>() + group_size;
  float* const parts = weights + group_size;
  const RowShare keys(thread, p.depth);
  const RowShare values(thread, p.value_depth);
  const Part q = load_run<width>(p.q.data, row_at(p.q, batch, query) + keys.part * width);

  float top = -infinity;
  float total = 0;
  Part sums{};
  for (int first = 0; first < p.keys; first += group_size) {
    const int count = sycl::min(int{group_size}, p.keys - first);
    keys.for_each(p.k, batch, first, count, [&](int key, const Part& k) {
      float sum = 0;
#pragma unroll
      for (int lane = 0; lane < width; ++lane) sum = sycl::fma(q[lane], k[lane], sum);
      parts[key * AttendAlone::part_stride + keys.part] = sum;
    });
    item.barrier();
    float x = -infinity;
    if (thread < count) {
      float sum = 0;
      for (int part = 0; part < keys.parts; ++part)
        sum += parts[thread * AttendAlone::part_stride + part];
      x = adjust(p, batch, query, first + thread, sum);
    }

    const float new_top = greater(top, team.fold(Fn::maximum, x));
    // While all scores are minus infinity, their weights are zero and later keys may count.
    const float shift = new_top == -infinity ? 0 : new_top;
    const float decay = sycl::exp(top - shift);
    top = new_top;
    weights[thread] = sycl::exp(x - shift);
    total = total * decay + weights[thread];
    item.barrier();

#pragma unroll
    for (float& sum : sums) sum *= decay;
    values.for_each(p.v, batch, first, count, [&](int key, const Part& v) {
#pragma unroll
      for (int lane = 0; lane < width; ++lane)
        sums[lane] = sycl::fma(weights[key], v[lane], sums[lane]);
    });
  }

  store_run(parts + thread * width, sums);
  total = team.fold(Fn::add, total);
  if (thread >= p.value_depth) return;
  float sum = 0;
#pragma unroll 8
  for (int slice = 0; slice < values.slices; ++slice) sum += parts[slice * p.value_depth + thread];
  store_run(p.output, p.output_at(batch) + query * p.output_row_stride + thread,
            Floats<1>{{p.scoring.gives_zeros(total) ? 0 : sum / total}});
}

namespace {
[[maybe_unused]] const bool has_attend_alone_kernels = register_kernels(KernelList<AttendAlone>{});
}

}  // namespace syclone::gpu
