// SYCL's matrix extension, with what DPC++ 2025.3 gets wrong about loading a factor put right.
#pragma once

#include <cstdint>
#include <sycl/sycl.hpp>
#include <type_traits>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/matrix.hpp"

// Tests supply an emulation.
#ifdef SYCLONE_JOINT_MATRIX
#include SYCLONE_JOINT_MATRIX
#else
namespace syclone::gpu::matrix {
namespace joint = sycl::ext::oneapi::experimental::matrix;
using gpu::register_kernels;
}  // namespace syclone::gpu::matrix
#endif

namespace syclone::gpu::matrix {

/// The joint units that this compilation's target has, which the build names.
using CompiledUnits = List<SYCLONE_MATRIX_UNITS>;

/// The units that it needs for float32.
template <class... Units>
constexpr auto float_units(List<Units...> /*joint*/) {
  return std::conditional_t<(std::is_same_v<Units, Xmx16> || ...), List<Fma, Fma16>, List<Fma>>{};
}

/// Stands in for an AMD sub-group. DPC++ would add a real one's number to each address.
struct Wavefront {
  [[nodiscard]] static std::uint32_t get_group_linear_id() { return 0; }
  [[nodiscard]] static sycl::range<1> get_local_range() { return {Mfma::lanes}; }
  [[nodiscard]] std::uint32_t get_local_linear_id() const { return lane; }

  std::uint32_t lane;
};

template <class Unit>
auto joint_group(const WorkItem& item) {
  if constexpr (std::is_same_v<Unit, Mfma>) {
    return Wavefront{static_cast<std::uint32_t>(item.lane())};
  } else {
    return item.item.get_sub_group();
  }
}

template <class T>
auto in_local_memory(T* pointer) {
  return sycl::address_space_cast<sycl::access::address_space::local_space,
                                  sycl::access::decorated::yes>(pointer);
}

/// Loads a factor from local memory.
template <class Group, class T, joint::use Use, std::size_t Rows, std::size_t Columns,
          joint::layout Layout>
[[gnu::always_inline]] void load_factor(
    Group group, joint::joint_matrix<Group, T, Use, Rows, Columns, Layout>& factor, const T* from,
    int stride) {
#ifdef __NVPTX__
  // DPC++ drops the address space, and with it the instruction that loads whole matrices.
  using Word = const __attribute__((address_space(3))) std::int32_t;
  auto* const to = reinterpret_cast<std::int32_t*>(&factor.matrix_impl.wi_marray);
  Word* const words = (Word*)from;
  constexpr int by_columns = Layout == joint::layout::col_major ? 1 : 0;
  if constexpr (std::is_same_v<T, sycl::half>) {
    Use == joint::use::a ? __hmma_m16n16k16_ld_a(to, words, stride, by_columns)
                         : __hmma_m16n16k16_ld_b(to, words, stride, by_columns);
  } else {
    Use == joint::use::a ? __mma_bf16_m16n16k16_ld_a(to, words, stride, by_columns)
                         : __mma_bf16_m16n16k16_ld_b(to, words, stride, by_columns);
  }
  static_cast<void>(group);
#else
  if constexpr (std::is_same_v<Group, Wavefront> && Use == joint::use::a) {
    // DPC++ would transpose it. The hardware holds a as it holds the transpose of b.
    static_assert(Layout == joint::layout::row_major);
    joint::joint_matrix<Group, T, joint::use::b, Columns, Rows, joint::layout::col_major> mirror;
    joint::joint_matrix_load(group, mirror, in_local_memory(from), stride);
#ifdef __SYCL_DEVICE_ONLY__
    factor.matrix_impl.wi_marray = mirror.matrix_impl.wi_marray;
#endif
  } else {
    joint::joint_matrix_load(group, factor, in_local_memory(from), stride);
  }
#endif
}

}  // namespace syclone::gpu::matrix
