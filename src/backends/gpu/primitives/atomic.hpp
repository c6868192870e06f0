// Atomic operations that order nothing else. Kernels use them only where any order gives one
// result.
#pragma once

#include <sycl/sycl.hpp>

namespace syclone::gpu {

template <class T>
using LocalAtomic = sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::work_group,
                                     sycl::access::address_space::local_space>;

template <class T>
using GlobalAtomic = sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device,
                                      sycl::access::address_space::global_space>;

}  // namespace syclone::gpu
