#include "backends/gpu/sparse.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::gpu {
namespace {

/// Sums over aligned teams of `width` work-items. The whole sub-group must call it.
template <class T>
T team_sum(const WorkItem& item, T value, int width) {
  const auto sub_group = item.item.get_sub_group();
  for (int distance = width / 2; distance > 0; distance /= 2)
    value += sycl::permute_group_by_xor(sub_group, value, distance);
  return value;
}

template <class T>
Complex<T> team_sum(const WorkItem& item, Complex<T> value, int width) {
  return {team_sum(item, value.real, width), team_sum(item, value.imag, width)};
}

}  // namespace

template <class Term>
void run(const SumRows<Term>& kernel, const WorkItem& item) {
  using Sum = Term::Sum;
  constexpr int terms_per_item = SumRows<Term>::terms_per_item;
  const RowSumsProblem<Term>& p = kernel.problem;
  const RowBlock block = p.rows.blocks[item.group()];
  const int size = block.end - block.first;
  const int rows = block.is_piece() ? 1 : block.rows;
  // Few rows get several work-items each.
  const int shift =
      sycl::min<int>(sycl::ctz(item.sub_group_size()),
                     sycl::max(sycl::clz(rows - 1) - sycl::clz(sparse_group_size - 1), 0));
  const int width = 1 << shift;
  const int rank = item.thread() & (width - 1);
  const auto start_of = [&](int row) {
    return row >= rows ? size : row == 0 ? 0 : p.rows.offsets[block.row + row] - block.first;
  };
  int row = item.thread() >> shift;
  int first = start_of(row);
  int end = start_of(row + 1);

  auto* terms = item.local<Sum>();
  if (size > 0) {
    std::array<Sum, terms_per_item> loaded;
#pragma unroll
    for (int index = 0; index < terms_per_item; ++index)
      loaded[index] =
          p.term(block.first + sycl::min(item.thread() + index * sparse_group_size, size - 1));
#pragma unroll
    for (int index = 0; index < terms_per_item; ++index)
      terms[item.thread() + index * sparse_group_size] = loaded[index];
  }
  item.barrier();

  const int teams = sparse_group_size >> shift;
  for (int done = 0; done < rows; done += teams, row += teams) {
    Sum sum{};
    for (int at = first + rank; at < end; at += width) sum = sum + terms[at];
    first = start_of(row + teams);
    end = start_of(row + teams + 1);
    sum = team_sum(item, sum, width);
    if (rank != 0 || row >= rows) continue;
    if (block.is_piece()) {
      p.pieces[block.row] = sum;
    } else {
      p.result[block.row + row] = static_cast<Term::Result>(sum);
    }
  }
}

template <class T>
void run(const SampleProduct<T>& kernel, const WorkItem& item) {
  constexpr int lanes = vector_bytes / sizeof(T);
  constexpr int count = SampleProduct<T>::entries_per_team;
  using Lanes = Run<T, lanes>;
  const SampleProblem<T>& p = kernel.problem;
  const int width = sycl::min(kernel.team, item.sub_group_size());
  const int shift = sycl::ctz(width);
  const int rank = item.thread() & (width - 1);
  const std::int64_t first =
      ((std::int64_t{item.group()} * sparse_group_size + item.thread()) >> shift) * count;
  std::array<const Lanes*, count> u;
  std::array<const Lanes*, count> v;
  std::array<T, count> sums{};
#pragma unroll
  for (int index = 0; index < count; ++index) {
    const auto entry = std::min<std::int64_t>(first + index, p.entries - 1);
    u[index] = reinterpret_cast<const Lanes*>(p.u + std::int64_t{p.rows[entry]} * p.depth);
    v[index] = reinterpret_cast<const Lanes*>(p.v + std::int64_t{p.columns[entry]} * p.depth);
  }
  for (int at = rank; at < p.depth / lanes; at += width) {
#pragma unroll
    for (int index = 0; index < count; ++index) {
      const Lanes a = u[index][at];
      const Lanes b = v[index][at];
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane)
        sums[index] = sycl::fma(a[lane], b[lane], sums[index]);
    }
  }
#pragma unroll
  for (int index = 0; index < count; ++index) {
    const T sum = team_sum(item, sums[index], width);
    if (rank == (index & (width - 1)) && first + index < p.entries) p.result[first + index] = sum;
  }
}

template <class T>
void run(const SolveLevels<T>& kernel, const WorkItem& item) {
  constexpr int group_columns = SolveLevels<T>::group_columns;
  const TriangularProblem<T>& p = kernel.problem;
  const int first_column = static_cast<int>(item.group()) * group_columns;
  const int columns = sycl::min(group_columns, p.columns - first_column);
  for (int level = 0; level < kernel.levels; ++level) {
    const int first = kernel.starts[level];
    const int size = (kernel.starts[level + 1] - first) * columns;
    for (int index = item.thread(); index < size; index += sparse_group_size)
      p.solve(p.order[first + index / columns], first_column + index % columns);
    item.barrier();
  }
}

template <class Arithmetic, class Storage>
void run(const Dots<Arithmetic, Storage>& kernel, const WorkItem& item) {
  constexpr int in_flight = 8;
  const auto& p = kernel.problem;
  const int width = item.sub_group_size();
  const std::uint32_t teams = sparse_group_size / width;
  const std::uint32_t count = p.rows * p.parts;
  for (std::uint32_t index = item.group() * teams + item.sub_group(); index < count;
       index += item.groups() * teams) {
    const int part = index % p.parts;
    const int length = p.length_of(part);
    const Storage* row = p.matrix.data + index / p.parts * p.row_stride + part * p.part_length;
    const Storage* vector =
        p.vector.data != nullptr ? p.vector.data + part * p.part_length : nullptr;
    Arithmetic sum = 0;
    for (int first = item.lane(); first < length; first += in_flight * width) {
      std::array<Storage, in_flight> a;
      std::array<Storage, in_flight> b;
#pragma unroll
      for (int ahead = 0; ahead < in_flight; ++ahead) {
        const int at = first + ahead * width;
        a[ahead] = at < length ? row[at] : 0;
        b[ahead] = at < length && vector != nullptr ? vector[at] : 1;
      }
#pragma unroll
      for (int ahead = 0; ahead < in_flight; ++ahead)
        sum = sycl::fma(Arithmetic{a[ahead]}, Arithmetic{b[ahead]}, sum);
    }
    sum = team_sum(item, sum, width);
    if (item.lane() == 0) p.sums.store(index, sum);
  }
}

namespace {
[[maybe_unused]] const bool has_sparse_kernels =
    register_kernels(ForEachTerm<KernelList, SumRows>{}) &&
    register_kernels(KernelList<SampleProduct<float>, SampleProduct<double>, SolveLevels<float>,
                                SolveLevels<double>, Dots<float, float>, Dots<double, float>,
                                Dots<double, double>>{});
}

}  // namespace syclone::gpu
