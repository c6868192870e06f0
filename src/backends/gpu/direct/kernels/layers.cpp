// Layer norms and maximum pooling, a vector at a time.
#include <cmath>
#include <cstdint>

#include "backends/gpu/direct/kernels/vector.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {

void run(const DirectLayerNorm& p, const WorkItem& item) {
  const std::int64_t start = std::int64_t{item.group()} * p.columns;
  const float* const x = p.input.as<float>() + start;
  const auto mean_of = [&](const auto& term) {
    Vector sums(0.0F);
    for (int at = 0; at < p.columns; at += direct_lanes) sums += term(load_vector(x + at));
    float sum = 0;
    for (int lane = 0; lane < direct_lanes; ++lane) sum += sums[lane];
    return sum / static_cast<float>(p.columns);
  };
  const float mean = mean_of([](Vector values) { return values; });
  const bool is_poor = is_poor_pivot(x[0], mean);
  const float pivot = is_poor ? mean : x[0];
  const float offset = is_poor ? 0 : mean_of([&](Vector values) { return values - pivot; });
  const auto centre = [&](Vector values) { return values - pivot - offset; };
  const float variance = mean_of([&](Vector values) { return centre(values) * centre(values); });
  const float factor = 1 / sycl::sqrt(variance + p.epsilon);
  for (int at = 0; at < p.columns; at += direct_lanes) {
    store_vector(p.output.as<float>() + start + at,
                 centre(load_vector(x + at)) * factor * load_vector(p.scale + at) +
                     load_vector(p.bias + at));
  }
}

void run(const DirectMaxPool& kernel, const WorkItem& item) {
  const StencilProblem& p = kernel.problem;
  const std::int64_t channels = p.channels.value();
  const int width = p.window.x.output.value();
  const int first = static_cast<int>(item.group()) * width;
  for (int pixel = first; pixel < first + width; ++pixel) {
    const Window::Point origin = p.window.origin(pixel);
    float* const tops = p.output.as<float>() + pixel * channels;
    for (int at = 0; at < channels; at += direct_lanes) store_vector(tops + at, Vector(-HUGE_VALF));
    for (int tap = 0; tap < p.window.taps(); ++tap) {
      const int source = p.window.pixel(origin, p.window.shift(tap));
      for (int at = 0; source >= 0 && at < channels; at += direct_lanes) {
        const Vector x = load_vector(p.input.as<float>() + source * channels + at);
        const Vector top = load_vector(tops + at);
        store_vector(tops + at, sycl::select(top, x, (top < x) | sycl::isnan(x)));
      }
    }
  }
}

namespace {
[[maybe_unused]] const bool has_direct_layers =
    register_kernels(KernelList<DirectLayerNorm, DirectMaxPool>{});
}

}  // namespace syclone::gpu
