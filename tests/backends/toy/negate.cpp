// The toy's one tuned kernel, beside the code that chooses it.
#include <cstdint>

#include "device/lowerings.hpp"
#include "kernel_set.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::toy {

struct Negate {
  const float* x;
  float* y;
  std::int64_t count;

  [[nodiscard]] static std::int64_t tasks() { return 1; }
  void run(std::int64_t /*task*/) const {
    for (std::int64_t index = 0; index < count; ++index) y[index] = -x[index];
  }
};

namespace {

/// Passes turn element-wise ops into chains. This one loads its input, and negates it.
bool negates_floats(const ops::Chain& op, const Fit& fit) {
  return op.program.length == 2 && op.program.steps[1].fn == Fn::neg &&
         fit.operands[0].dtype == DType::float32 && fit.dtype == DType::float32;
}

View lower_negation(const ops::Chain& /*op*/, Lowering& lowering) {
  const View x = ops::dense_input(lowering, 0);
  View y = lowering.allocate_result();
  lowering.emitter().launch([=](Binder& bind) {
    return Negate{bind.read(x).as<float>(), bind.write(y).as<float>(), y.layout.size()};
  });
  return y;
}

[[maybe_unused]] const bool has_negation = add_lowering(kernels, lower_negation, negates_floats);

}  // namespace
}  // namespace syclone::toy
