// Products in float64 on tensor cores.
#include "backends/nvidia/doubles.hpp"

#include <algorithm>
#include <cmath>

#include "backends/nvidia/kernel_set.hpp"
#include "ops/linalg/strided.hpp"

namespace syclone::nvidia {
namespace {

template <int Rows, int Columns>
Launch double_product(const StridedProblem<double>& p) {
  const bool is_right_along_k = p.b.first.row_stride == 1;
  if (p.a.first.column_stride == 1)
    return is_right_along_k ? Launch(gpu::DoubleProduct<Rows, Columns, true, true>{p})
                            : Launch(gpu::DoubleProduct<Rows, Columns, true, false>{p});
  return is_right_along_k ? Launch(gpu::DoubleProduct<Rows, Columns, false, true>{p})
                          : Launch(gpu::DoubleProduct<Rows, Columns, false, false>{p});
}

bool launch_double_product(Emitter& emit, const ops::PendingStrided& product) {
  if (product.dtype != DType::float64 ||
      std::min({product.m, product.n, product.depth}) <= StridedProblem<double>::few_rows ||
      std::abs(product.options.scale) != 1 || !product.a.has_contiguous_axis() ||
      !product.b.has_contiguous_axis())
    return false;
  // The largest tile of which each multiprocessor gets a few.
  const std::int64_t share = std::int64_t{product.batches} * product.m * product.n /
                             (product.options.is_lower && product.m == product.n ? 2 : 1) /
                             emit.target().compute_units;
  const auto make = share >= std::int64_t{6} * 64 * 128  ? double_product<64, 128>
                    : share >= std::int64_t{3} * 64 * 64 ? double_product<64, 64>
                                                         : double_product<32, 64>;
  emit.launch([=](Binder& bind) { return make(product.bound<double>(bind)); },
              {2.0 * product.batches * product.m * product.n * product.depth});
  return true;
}

[[maybe_unused]] const bool has_double_products =
    ops::tuned_strided.add(kernels, launch_double_product);

}  // namespace
}  // namespace syclone::nvidia
