// What skl2onnx, tf2onnx and PyTorch's exporter write in the com.microsoft domain.
#include "ops/build.hpp"
#include "ops/linalg/inverse.hpp"
#include "ops/ml/pairs.hpp"

namespace syclone::ops {
namespace {

Value define_cdist(const Call& call) {
  const Value squares = squared_distances(call[0], call[1]);
  return choice(call, "metric", {"sqeuclidean", "euclidean"}) == "euclidean"
             ? apply(Fn::sqrt, {squares})
             : squares;
}

Value define_solve(const Call& call) {
  require(!call.flag("lower"), "the attribute 'lower' is not supported");
  return matmul(invert(call.flag("transposed") ? swap_last(call[0]) : call[0]), call[1]);
}

Value define_range_with_default(const Call& call) {
  return invoke("Range", {call[0], call[1], call[2] ? call[2] : like(call[0], 1)});
}

auto same_as(const char* name) {
  return [name](const Call& call) { return delegate(call, name, {call[0], call[1]}); };
}

[[maybe_unused]] const bool has_converter_operators = ir::register_operators({
    {"com.microsoft.CDist", define_cdist, MaxInputs{2}},
    {"com.microsoft.GridSample", same_as("GridSample"), MaxInputs{2}},
    {"com.microsoft.Inverse", [](const Call& call) { return invert(call[0]); }, MaxInputs{1}},
    {"com.microsoft.Range", define_range_with_default, MaxInputs{3}},
    {"com.microsoft.Solve", define_solve, MaxInputs{2}},
    {"com.microsoft.Trilu", same_as("Trilu"), MaxInputs{2}},
});

}  // namespace
}  // namespace syclone::ops
