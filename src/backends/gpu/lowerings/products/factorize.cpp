// Dense factorisations on a GPU.
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/primitives/panels.hpp"
#include "ops/linalg/cholesky.hpp"
#include "ops/linalg/lu.hpp"

namespace syclone::gpu {
namespace {

/// Up to this size, a work-item is best given a whole matrix.
constexpr std::int64_t small_matrix = 8;

bool launch_cholesky(Emitter& emit, const View& l, std::int32_t fault) {
  const std::int32_t size = to_int32(l.shape().back());
  if (size <= small_matrix) return false;
  ops::visit_wide(l.dtype, [&]<class T>(T) {
    using Kernel = CholeskyPanel<T>;
    const auto launch = [&](std::int64_t first) {
      emit.launch([=](Binder& bind) {
        return Kernel{bind.write(l).as<T>(),
                      to_int32(ops::count_matrices(l)),
                      size,
                      to_int32(first),
                      bind.fault_flag(),
                      fault};
      });
    };
    const auto finish = [&](ops::Span done) {
      if (done.end < size) launch(done.first);
    };
    ops::sweep({0, size}, Kernel::width, finish,
               [&](ops::Span done, ops::Span later) { ops::update_factor(emit, l, done, later); });
    launch(Kernel::all_corners);
  });
  return true;
}

template <class T>
std::optional<Launch> pivot_panel_kernel(const Target& /*target*/,
                                         const portable::PivotPanel<T>& p) {
  if (p.size <= small_matrix) return std::nullopt;
  return Launch(PivotPanel<T>{p});
}

[[maybe_unused]] const bool has_factorizations =
    ops::tuned_cholesky.add(kernels, launch_cholesky) &&
    ops::tuned_pivot_panel<float>.add(kernels, pivot_panel_kernel) &&
    ops::tuned_pivot_panel<double>.add(kernels, pivot_panel_kernel);

}  // namespace
}  // namespace syclone::gpu
