// The kernels that the SYCL module holds, by `Launch::symbol`.
#pragma once

#include <map>
#include <string_view>
#include <sycl/sycl.hpp>

#include "device/launch.hpp"

namespace syclone::gpu {

using Submit = void (*)(sycl::queue&, const Launch&);

std::map<std::string_view, Submit>& kernel_table();

}  // namespace syclone::gpu
