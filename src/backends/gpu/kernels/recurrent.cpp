// Recurrent layers in which one work-group holds a sequence.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/kernels/recurrent_steps.hpp"
#include "backends/gpu/training.hpp"

namespace syclone::gpu {
namespace {

/// Steps take turns with two left factors, so one barrier a step is enough.
class GroupExchange {
 public:
  GroupExchange(const Recur& kernel, const WorkItem& item)
      : kernel_(kernel), item_(item), units_(kernel.cell.units), depth_(kernel.passed() * units_) {}

  void send(int step, int index, float value) const {
    if (item_.thread() < units_) left(step)[index * units_ + item_.thread()] = value;
  }

  template <int Count>
  [[nodiscard]] std::array<float, Count> multiply(int step) const {
    item_.barrier();
    std::array<float, Count> sums{};
    visit_float(kernel_.cell.stored, [&]<class Stored>(Stored) {
      const Stored* weights =
          static_cast<const Stored*>(kernel_.weights) + sycl::min(item_.thread(), units_ - 1);
#pragma unroll 4
      for (int k = 0; k < depth_; ++k) {
        const float factor = left(step)[k];
#pragma unroll
        for (int sum = 0; sum < Count; ++sum)
          sums[sum] =
              sycl::fma(factor, convert<float>(weights[(k * Count + sum) * units_]), sums[sum]);
      }
    });
    return sums;
  }

 private:
  [[nodiscard]] float* left(int step) const { return item_.local<float>() + step % 2 * depth_; }

  const Recur& kernel_;
  const WorkItem& item_;
  int units_;
  int depth_;
};

}  // namespace

void run(const Recur& kernel, const WorkItem& item) {
  GroupExchange exchange(kernel, item);
  run_steps(kernel, kernel.cell, exchange, static_cast<int>(item.group()), item.thread());
}

namespace {
[[maybe_unused]] const bool has_recurrent_kernels = register_kernels(KernelList<Recur>{});
}  // namespace

}  // namespace syclone::gpu
