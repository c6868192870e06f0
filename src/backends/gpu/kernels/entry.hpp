// Turns kernel structs into SYCL kernels.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <sycl/ext/intel/experimental/grf_size_properties.hpp>
#include <sycl/sycl.hpp>
#include <type_traits>
#include <typeinfo>

#include "backends/gpu/kernels/table.hpp"
#include "core/memory.hpp"
#include "device/launch.hpp"
#include "ops/kernels/index.hpp"

namespace syclone::gpu {

/// The unit of wide loads, and of local memory.
struct alignas(vector_bytes) Chunk {
  std::array<std::uint32_t, vector_bytes / 4> words;
};

/// What a tuned kernel's `run(kernel, item)` knows of its work-item.
struct WorkItem {
  sycl::nd_item<1> item;
  Chunk* local_memory;

  [[nodiscard]] std::uint32_t group() const { return item.get_group_linear_id(); }
  [[nodiscard]] int thread() const { return static_cast<int>(item.get_local_linear_id()); }
  [[nodiscard]] int group_size() const { return static_cast<int>(item.get_local_range(0)); }
  [[nodiscard]] std::uint32_t groups() const { return item.get_group_range(0); }
  [[nodiscard]] std::uint32_t index() const { return group() * group_size() + thread(); }

  /// For a kernel that mostly reads: the end of what a product wrote is still in the cache, and so
  /// will be the start of what the next one reads.
  [[nodiscard]] std::uint32_t group_from_end() const { return groups() - 1 - group(); }

  void barrier() const { sycl::group_barrier(item.get_group()); }

#ifdef __NVPTX__
  // DPC++ works these out at run time, to allow for a last warp that is not full.
  [[nodiscard]] static int sub_group_size() { return 32; }
  [[nodiscard]] int sub_group() const { return thread() >> 5; }
  [[nodiscard]] int lane() const { return thread() & 31; }
#else
  [[nodiscard]] int sub_group_size() const {
    return static_cast<int>(item.get_sub_group().get_local_linear_range());
  }
  [[nodiscard]] int sub_group() const {
    return static_cast<int>(item.get_sub_group().get_group_linear_id());
  }
  [[nodiscard]] int lane() const {
    return static_cast<int>(item.get_sub_group().get_local_linear_id());
  }
#endif

  /// Asks for a cache line. It may do so before its contents are final.
  static void prefetch([[maybe_unused]] const void* address) {
#ifdef __NVPTX__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
  }

  /// On NVIDIA GPUs from sm_90 on, a kernel starts while the one before it still runs. It may touch
  /// no global memory before this call, which also lets the next kernel start.
  static void await_inputs() {
#ifdef __NVPTX__
    asm volatile("// sm_90: griddepcontrol.wait;\n// sm_90: griddepcontrol.launch_dependents;" ::
                     : "memory");
#endif
  }

  template <class T>
  [[nodiscard]] T* local() const {
    return reinterpret_cast<T*>(local_memory);
  }
};

/// A kernel's `prefetch`, if it has one, runs while the kernel before it finishes.
template <class K>
void run_item(const K& kernel, const WorkItem& item) {
  if constexpr (requires { prefetch(kernel, item); }) prefetch(kernel, item);
  if constexpr (!requires { K::awaits_inputs_itself; }) WorkItem::await_inputs();
  if constexpr (PortableKernel<K>) {
    if (item.index() < kernel.count) kernel(item.index());
  } else {
    run(kernel, item);
  }
}

#ifndef __NVPTX__
/// What SYCL launches. It tells the compiler what a kernel on matrix units relies on.
template <class K>
struct Entry {
  void operator()(sycl::nd_item<1> item) const {
    // Unlike this whole object, a plain copy is one that compilers replace by the argument itself.
    const K argument = kernel;
    run_item(argument, {item, local.get_multi_ptr<sycl::access::decorated::no>().get()});
  }

  [[nodiscard]] auto get(sycl::ext::oneapi::experimental::properties_tag /*tag*/) const {
    using namespace sycl::ext::oneapi::experimental;
    if constexpr (requires { requires K::Unit::is_joint; }) {
      // Intel's GPUs otherwise give a thread half of their registers, which a tile outgrows.
      return properties{work_group_size<K::group_size>, sub_group_size<K::Unit::sub_group_size>,
                        sycl::ext::intel::experimental::grf_size<256>};
    } else if constexpr (requires { requires K::Unit::sub_group_size != 0; }) {
      return properties{work_group_size<K::group_size>, sub_group_size<K::Unit::sub_group_size>};
    } else if constexpr (requires { typename K::Unit; }) {
      return properties{work_group_size<K::group_size>};
    } else {
      return properties{};
    }
  }

  K kernel;
  sycl::local_accessor<Chunk> local;
};
#endif

/// The SYCL kernel is named `K`, so its symbol is "_ZTS" and then `Launch::symbol`.
template <class K>
void submit(sycl::queue& queue, const Launch& launch) {
  const Grid& grid = launch.grid();
  std::size_t group_size = grid.group_size;
  if constexpr (PortableKernel<K>) {
    const std::size_t limit =
        queue.get_device().get_info<sycl::info::device::max_work_group_size>();
    group_size = std::min(group_size, std::bit_floor(limit));
  }
  const sycl::nd_range<1> range(grid.groups * grid.group_size, group_size);
  const K& kernel = *static_cast<const K*>(launch.kernel());
  queue.submit([&](sycl::handler& handler) {
#ifdef __NVPTX__
    // Without an accessor the struct is the only parameter, and is read in place. A copy would
    // live on the stack, as kernels index its arrays. The cuda device sizes the local memory.
    handler.parallel_for<K>(range, [kernel](sycl::nd_item<1> item) {
      if constexpr (requires { K::max_registers; })
        asm volatile("// sm_90 kernel: .maxnreg %0" ::"n"(K::max_registers));
      void* local = sycl::ext::oneapi::experimental::get_work_group_scratch_memory();
      run_item(kernel, {item, static_cast<Chunk*>(local)});
    });
#else
    const sycl::local_accessor<Chunk> local(std::max(ceil_div(grid.local_bytes, vector_bytes), 1),
                                            handler);
    handler.parallel_for<K>(range, Entry<K>{kernel, local});
#endif
  });
}

/// Compiles the kernels for the device, and enters them in the table.
template <class... Kernels>
bool register_kernels(KernelList<Kernels...> /*list*/) {
  // SPIR-V misplaces a member that lies in a base's padding.
  static_assert((std::is_standard_layout_v<Kernels> && ...), "a kernel with members has no base");
  (kernel_table().emplace(typeid(Kernels).name(), submit<Kernels>), ...);
  return true;
}

}  // namespace syclone::gpu
