// Resampling and Col2Im on the CPU.
#include "backends/cpu/conv/images.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "ops/movement/sample.hpp"
#include "ops/nn/col2im.hpp"

namespace syclone::cpu {
namespace {

std::optional<Launch> blend_kernel(const Target& target, const portable::Blend<float>& p) {
  if (p.input.type != DType::float32 || p.output.type != DType::float32) return std::nullopt;
  return Launch(Blend(p, target.compute_units));
}

std::optional<Launch> col2im_kernel(const Target& target, const Col2ImProblem& p) {
  if (p.image.type != DType::float32) return std::nullopt;
  return Launch(Col2Im(p, target.compute_units));
}

[[maybe_unused]] const bool has_images =
    ops::tuned_blend.add(kernels, blend_kernel) && ops::tuned_col2im.add(kernels, col2im_kernel);

}  // namespace
}  // namespace syclone::cpu
