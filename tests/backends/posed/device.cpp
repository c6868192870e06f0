// The OpenCL CPU under the limits of the GPU that POSE names. It refuses what that GPU would.
#include "device/device.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <sycl/sycl.hpp>
#include <vector>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/matrix.hpp"
#include "core/error.hpp"
#include "device/registry.hpp"
#include "device/settings.hpp"

namespace syclone::posed {
namespace {

struct Pose {
  std::string_view name;
  int sub_group_size;  ///< The one that all kernels get, of those that it states.
  std::vector<int> sub_group_sizes;
  int compute_units;
  int local_kib;
  bool has_float64;
  std::size_t allocation_mib;
  std::vector<MatrixShape> matrix_shapes{};
};

template <class Unit>
std::vector<MatrixShape> shapes_of() {
  return {Unit::shape(DType::float16), Unit::shape(DType::bfloat16)};
}

Pose find_pose(const std::string& name) {
  using namespace gpu::matrix;
  const std::array poses{
      Pose{"iris", 8, {8, 16, 32}, 6, 64, false, 1024},
      Pose{"arc", 8, {8, 16, 32}, 32, 64, false, 4095, shapes_of<Xmx8>()},
      Pose{"max", 16, {16, 32}, 56, 128, true, 49152, shapes_of<Xmx16>()},
      Pose{"ampere", 32, {32}, 84, 99, true, 24576, shapes_of<Wmma>()},
      Pose{"radeon", 32, {32}, 48, 64, true, 24576},
      Pose{"mi200", 64, {64}, 104, 64, true, 65536, shapes_of<Mfma>()},
      Pose{"mi300", 64, {64}, 304, 64, true, 196608},
  };
  const auto* found = std::ranges::find(poses, name, &Pose::name);
  if (found == poses.end()) throw NoDevice(concat("POSE is '", name, "', which names no GPU"));
  return *found;
}

int measure_sub_group_size() {
  sycl::queue queue;
  sycl::buffer<int> size(1);
  queue.submit([&](sycl::handler& handler) {
    const sycl::accessor result(size, handler);
    handler.parallel_for(sycl::nd_range<1>(128, 128), [=](sycl::nd_item<1> item) {
      result[0] = sycl::reduce_over_group(item.get_sub_group(), 1, sycl::plus());
    });
  });
  return size.get_host_access()[0];
}

class PosedQueue final : public Queue {
 public:
  PosedQueue(std::unique_ptr<Queue> real, const Capabilities& limits)
      : real_(std::move(real)), limits_(limits) {}

  void submit(std::span<const Launch> launches) override {
    for (const Launch& launch : launches) {
      const Grid& grid = launch.grid();
      require<DeviceError>(grid.local_bytes <= limits_.local_bytes &&
                               grid.group_size <= gpu::max_group_size &&
                               grid.groups * grid.group_size < std::int64_t{1} << 32,
                           launch.name(), " asks for too much");
      // tools/offline shows that no other kernel holds one.
      require<DeviceError>(limits_.has_float64 || launch.name().find("double") == std::string::npos,
                           launch.name(), " holds a double");
    }
    real_->submit(launches);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    real_->copy(to, from, bytes);
  }
  void wait() override { real_->wait(); }

 private:
  std::unique_ptr<Queue> real_;
  Capabilities limits_;
};

class PosedDevice final : public Device {
 public:
  PosedDevice(Backend backend, Pose pose)
      : backend_(backend), pose_(std::move(pose)), real_(open_device({Backend::sycl})) {
    require<DeviceError>(measure_sub_group_size() == pose_.sub_group_size,
                         "set CL_CONFIG_CPU_VECTORIZER_MODE to ", pose_.sub_group_size);
  }

  [[nodiscard]] DeviceInfo info() const override { return {{backend_, 0}, concat(pose_.name)}; }
  [[nodiscard]] bool is_proven() const override { return true; }
  [[nodiscard]] const KernelSet& kernels() const override { return gpu::kernels; }

  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    return {.compute_units = pose_.compute_units,
            .local_bytes = pose_.local_kib << 10,
            .local_memory_is_fast = true,
            .sub_group_sizes = pose_.sub_group_sizes,
            .matrix_shapes = pose_.matrix_shapes,
            .has_float64 = pose_.has_float64,
            .max_allocation_bytes = pose_.allocation_mib << 20};
  }

  std::unique_ptr<Queue> make_queue(int threads) override {
    return std::make_unique<PosedQueue>(real_.make_queue(threads), capabilities(threads));
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    require<OutOfMemoryError>(bytes <= pose_.allocation_mib << 20, "no allocation is so large");
    return real_.allocate(bytes);
  }
  std::shared_ptr<void> allocate_shared(std::size_t bytes) override {
    return real_.allocate_shared(bytes);
  }

 private:
  Backend backend_;
  Pose pose_;
  Device& real_;
};

}  // namespace
}  // namespace syclone::posed

void syclone_open_devices(syclone::Backend backend, syclone::Devices& devices) {
  using namespace syclone;
  devices.push_back(
      std::make_unique<posed::PosedDevice>(backend, posed::find_pose(setting("POSE"))));
}
