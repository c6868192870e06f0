// SYCL's joint_matrix for a device that has no matrix unit. AMD's goes through DPC++'s own loads
// and stores, so that only the instruction is emulated.
#pragma once

#include <array>
#include <cstdint>
#include <sycl/sycl.hpp>
// It must come after the line above, or that would take the target for AMD's.
#include <sycl/ext/oneapi/matrix/matrix-hip.hpp>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/matrix.hpp"

namespace syclone::gpu::matrix {

struct Wavefront;

/// A kernel that asks for its sub-groups alone, as a CPU's compiler refuses a size of register
/// file.
template <class K>
struct Emulated {
  struct Unit {
    static constexpr int sub_group_size = K::Unit::sub_group_size;
  };
  static constexpr int group_size = K::group_size;

  K kernel;
};

template <class K>
void run(const Emulated<K>& emulated, const WorkItem& item) {
  run_item(emulated.kernel, item);
}

/// The kernels of joint units take the place of the sycl module's.
template <class... Kernels>
bool register_kernels(KernelList<Kernels...> /*list*/) {
  const auto replace = []<class K>(KernelList<K>) {
    if constexpr (K::Unit::is_joint) kernel_table()[typeid(K).name()] = submit<Emulated<K>>;
  };
  (replace(KernelList<Kernels>{}), ...);
  return true;
}

namespace joint {

using sycl::ext::oneapi::experimental::matrix::layout;
using sycl::ext::oneapi::experimental::matrix::use;
namespace hip = sycl::ext::oneapi::detail;

template <class T>
float widen(T x) {
  using Stored = std::conditional_t<std::is_same_v<T, sycl::half>, Float16, BFloat16>;
  return static_cast<float>(sycl::bit_cast<Stored>(x));
}

/// A factor is read only as it is multiplied.
template <class Group, class T, use Use, std::size_t Rows, std::size_t Columns,
          layout Layout = layout::dynamic>
struct joint_matrix {  // NOLINT(readability-identifier-naming): it is the extension's name.
  [[nodiscard]] float at(int row, int column) const {
    return widen(data[Layout == layout::row_major ? row * stride + column : column * stride + row]);
  }

  const T* data;
  int stride;
};

/// Lanes hold the sums in an order that no hardware has.
template <std::size_t Rows, std::size_t Columns>
struct joint_matrix<sycl::sub_group, float, use::accumulator, Rows, Columns> {
  template <class Body>
  void for_each(sycl::sub_group group, const Body& body) {
    const int lanes = Rows * Columns / values.size();
#pragma nounroll
    for (int index = 0; index < std::ssize(values); ++index) {
      const int place = Rows * Columns - 1 - index * lanes - group.get_local_linear_id();
      body(values[index], place / Columns, place % Columns);
    }
  }

  std::array<float, 8> values;
};

template <class T, use Use, std::size_t Rows, std::size_t Columns, layout Layout>
struct joint_matrix<Wavefront, T, Use, Rows, Columns, Layout> {
  hip::joint_matrix_hip<T, Use, Rows, Columns, Layout> matrix_impl;
};

template <class Group, std::size_t Rows, std::size_t Columns>
using Accumulator = joint_matrix<Group, float, use::accumulator, Rows, Columns>;

template <class Group>
constexpr bool is_amd = std::is_same_v<Group, Wavefront>;

template <class Group, std::size_t Rows, std::size_t Columns>
void joint_matrix_fill(Group /*group*/, Accumulator<Group, Rows, Columns>& sums, float value) {
  if constexpr (is_amd<Group>) {
    sums.matrix_impl.wi_marray = value;
  } else {
    sums.values.fill(value);
  }
}

template <class Group, class T, use Use, std::size_t Rows, std::size_t Columns, layout Layout,
          class Pointer>
void joint_matrix_load(Group group, joint_matrix<Group, T, Use, Rows, Columns, Layout>& factor,
                       Pointer from, int stride) {
  if constexpr (is_amd<Group>) {
    hip::load_multiplicand_hip(factor.matrix_impl, from, stride, group);
  } else {
    factor = {from.get_raw(), stride};
  }
}

template <class Group, std::size_t Rows, std::size_t Columns, class Pointer>
void joint_matrix_load(Group group, Accumulator<Group, Rows, Columns>& sums, Pointer from,
                       int stride, layout order) {
  if constexpr (is_amd<Group>) {
    hip::load_accumulator_hip(sums.matrix_impl, from, stride, order, group);
  } else {
    sums.for_each(group, [&](float& x, int row, int column) { x = from[row * stride + column]; });
  }
}

template <class Group, std::size_t Rows, std::size_t Columns, class Pointer>
void joint_matrix_store(Group group, Accumulator<Group, Rows, Columns>& sums, Pointer to,
                        int stride, layout order) {
  if constexpr (is_amd<Group>) {
    hip::joint_matrix_store_hip(sums.matrix_impl, to, stride, order, group);
  } else {
    sums.for_each(group, [&](float x, int row, int column) { to[row * stride + column] = x; });
  }
}

/// v_mfma_f32_16x16x16, as AMD's ISA has it. Lane 16 g + x holds a[x, 4 g + i], b[4 g + i, x] and
/// the sums [4 g + i, x].
template <class T>
void mfma(sycl::marray<float, 4>& sums, const sycl::marray<T, 4>& a, const sycl::marray<T, 4>& b) {
  const sycl::sub_group group = sycl::ext::oneapi::this_work_item::get_sub_group();
  const auto of_lane = [&](const sycl::marray<T, 4>& own, std::uint32_t lane) {
    return sycl::bit_cast<std::array<T, 4>>(
        sycl::select_from_group(group, sycl::bit_cast<std::uint64_t>(own), lane));
  };
  const std::uint32_t lane = group.get_local_linear_id();
#pragma nounroll
  for (std::uint32_t index = 0; index < 16; ++index) {
    const auto left = of_lane(a, index / 4 * 16 + lane / 16 * 4 + index % 4);
    const auto right = of_lane(b, index / 4 * 16 + lane % 16);
    for (int k = 0; k < 4; ++k) sums[index % 4] += widen(left[k]) * widen(right[k]);
  }
}

template <class Group, class Sums, class Left, class Right>
void joint_matrix_mad(Group group, Sums& sums, const Left& a, const Right& b,
                      const Sums& /*same*/) {
  if constexpr (is_amd<Group>) {
    mfma(sums.matrix_impl.wi_marray, a.matrix_impl.wi_marray, b.matrix_impl.wi_marray);
  } else {
    sums.for_each(group, [&](float& x, int row, int column) {
#pragma nounroll
      for (int k = 0; k < Fma::k; ++k) x += a.at(row, k) * b.at(k, column);
    });
  }
}

}  // namespace joint
}  // namespace syclone::gpu::matrix
