// A team's block of sums, to which it adds products of matrices in local memory: on a matrix unit,
// or with plain FMAs.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/matrix/joint_matrix.hpp"

namespace syclone::gpu::matrix {

/// A work-item's place among those that share a block.
template <class Unit>
struct Member {
  explicit Member(const WorkItem& item)
      : item(item),
        team(Unit::is_joint ? item.sub_group() : item.thread() / Unit::lanes),
        lane(Unit::is_joint ? item.lane() : item.thread() % Unit::lanes) {}

  /// The smallest of SYCL's groups that holds the team.
  [[nodiscard]] auto group() const {
    if constexpr (Unit::is_joint) {
      return item.item.get_sub_group();
    } else {
      return item.item.get_group();
    }
  }
  void barrier() const { sycl::group_barrier(group()); }

  const WorkItem& item;
  int team;
  int lane;
};

/// How a right factor lies. A left one is always [row, k].
enum class Right : std::uint8_t {
  by_column,  ///< [column, k]
  by_depth,   ///< [k, column]
};

/// All of the team must make each call. A band is `Unit::m` rows.
template <class Unit, class T, int Rows, int Columns, Right Order>
class JointSums {
 public:
  [[gnu::always_inline]] void clear(const Member<Unit>& member) {
#pragma unroll
    for (auto& fragment : sums_)
      joint::joint_matrix_fill(joint_group<Unit>(member.item), fragment, 0.0F);
  }

  template <int Depth>
  [[gnu::always_inline]] void add(const Member<Unit>& member, const T* a, int a_stride, const T* b,
                                  int b_stride) {
    constexpr bool by_column = Order == Right::by_column;
    const Group group = joint_group<Unit>(member.item);
    // Intel's compiler would keep the addresses of all steps in registers, and spill.
    constexpr int unrolled = Unit::lanes >= 32 ? Depth / Unit::k : 1;
#pragma unroll unrolled
    for (int k = 0; k < Depth; k += Unit::k) {
      std::array<joint::joint_matrix<Group, Half, joint::use::a, Unit::m, Unit::k, row_major>,
                 bands>
          left;
#pragma unroll
      for (int i = 0; i < bands; ++i)
        load_factor(group, left[i], as_halves(a + i * Unit::m * a_stride + k), a_stride);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        joint::joint_matrix<Group, Half, joint::use::b, Unit::k, Unit::n,
                            by_column ? joint::layout::col_major : row_major>
            right;
        const int at = by_column ? j * Unit::n * b_stride + k : k * b_stride + j * Unit::n;
        load_factor(group, right, as_halves(b + at), b_stride);
#pragma unroll
        for (int i = 0; i < bands; ++i)
          joint::joint_matrix_mad(group, sums_[i * across + j], left[i], right,
                                  sums_[i * across + j]);
      }
    }
  }

  [[gnu::always_inline]] void store(const Member<Unit>& member, int band, float* to, int stride) {
#pragma unroll
    for (int index = 0; index < bands * across; ++index) {
      if (index / across != band) continue;  // Registers take no index.
      joint::joint_matrix_store(joint_group<Unit>(member.item), sums_[index],
                                in_local_memory(to + index % across * Unit::n), stride, row_major);
    }
  }

  [[gnu::always_inline]] void load(const Member<Unit>& member, float* from, int stride)
    requires(Rows == Unit::m)
  {
#pragma unroll
    for (int j = 0; j < across; ++j) {
      joint::joint_matrix_load(joint_group<Unit>(member.item), sums_[j],
                               in_local_memory(from + j * Unit::n), stride, row_major);
    }
  }

 private:
  using Group = decltype(joint_group<Unit>(std::declval<WorkItem>()));
  using Half =
      std::conditional_t<std::is_same_v<T, Float16>, sycl::half, sycl::ext::oneapi::bfloat16>;
  static constexpr auto row_major = joint::layout::row_major;
  static constexpr int bands = Rows / Unit::m;
  static constexpr int across = Columns / Unit::n;

  static const Half* as_halves(const T* factor) { return reinterpret_cast<const Half*>(factor); }

  std::array<joint::joint_matrix<Group, float, joint::use::accumulator, Unit::m, Unit::n>,
             bands * across>
      sums_;
};

/// The same for lanes that form a grid of four by eight. Neighbours read neighbouring rows, or
/// neighbouring quads of one.
template <class Unit, class T, int Rows, int Columns, Right Order>
class FmaSums {
 public:
  void clear(const Member<Unit>& /*member*/) { sums_ = {}; }

  template <int Depth>
  [[gnu::always_inline]] void add(const Member<Unit>& member, const T* a, int a_stride, const T* b,
                                  int b_stride) {
#pragma nounroll
    for (int k = 0; k < Depth; k += quad) {
      std::array<Quad, columns> right;
#pragma unroll
      for (int j = 0; j < columns; ++j) {
        right[j] =
            load_run<quad>(b + (Order == Right::by_column
                                    ? column(member, j) * b_stride + k
                                    : (k + j % quad) * b_stride + column(member, j / quad * quad)));
      }
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const Quad left = load_run<quad>(a + row(member, i) * a_stride + k);
#pragma unroll
        for (int index = 0; index < quad * columns; ++index) {
          const int step = index / columns;
          const int j = index % columns;
          const float factor =
              Order == Right::by_column ? right[j][step] : right[j / quad * quad + step][j % quad];
          sums_[i][j] = sycl::fma(left[step], factor, sums_[i][j]);
        }
      }
    }
  }

  [[gnu::always_inline]] void store(const Member<Unit>& member, int band, float* to, int stride) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (i / band_rows != band) continue;  // Registers take no index.
#pragma unroll
      for (int j = 0; j < columns; ++j)
        to[row(member, i % band_rows) * stride + column(member, j)] = sums_[i][j];
    }
  }

  [[gnu::always_inline]] void load(const Member<Unit>& member, const float* from, int stride)
    requires(Rows == Unit::m)
  {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
#pragma unroll
      for (int j = 0; j < columns; ++j)
        sums_[i][j] = from[row(member, i) * stride + column(member, j)];
    }
  }

 private:
  static constexpr int lanes_across = 8;
  static constexpr int lanes_down = Unit::lanes / lanes_across;
  static constexpr int rows = Rows / lanes_down;
  static constexpr int band_rows = Unit::m / lanes_down;
  static constexpr int columns = Columns / lanes_across;

  static int row(const Member<Unit>& member, int i) {
    return i * lanes_down + member.lane / lanes_across;
  }
  static int column(const Member<Unit>& member, int j) {
    constexpr int run = Order == Right::by_column ? 1 : quad;
    return (j / run * lanes_across + member.lane % lanes_across) * run + j % run;
  }

  std::array<std::array<float, columns>, rows> sums_;
};

template <class Unit, class T, int Rows, int Columns, Right Order>
using Sums = std::conditional_t<Unit::is_joint, JointSums<Unit, T, Rows, Columns, Order>,
                                FmaSums<Unit, T, Rows, Columns, Order>>;

}  // namespace syclone::gpu::matrix
