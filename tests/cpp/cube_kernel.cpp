// The one more file that gives the operator of cube_operator.cpp a tuned kernel.
#include <cstdint>

#include "backends/cpu/kernel_set.hpp"
#include "device/lowerings.hpp"
#include "ops/composite.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::cpu {

struct Cube {
  const float* x;
  float* y;
  std::int64_t count;

  [[nodiscard]] std::int64_t tasks() const { return count; }
  void run(std::int64_t task) const { y[task] = x[task] * x[task] * x[task]; }
};

namespace {

bool cubes_floats(const ops::Composite& /*op*/, const Fit& fit) {
  return fit.dtype == DType::float32;
}

View lower_cube(const ops::Composite& /*op*/, Lowering& lowering) {
  const View x = ops::dense_input(lowering, 0, DType::float32);
  View y = lowering.allocate_result();
  lowering.emitter().launch([=](Binder& bind) {
    return Cube{bind.read(x).as<float>(), bind.write(y).as<float>(), y.layout.size()};
  });
  return y;
}

[[maybe_unused]] const bool has_cube_kernel =
    add_lowering(kernels, lower_cube, cubes_floats, "Cube");

}  // namespace
}  // namespace syclone::cpu
