// The cuda module: the SYCL kernels as cubins and PTX, launched through NVIDIA's driver.
#include "device/device.hpp"

#include <array>
#include <mutex>

#include "backends/nvidia/allocator.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/products.hpp"
#include "backends/nvidia/queue.hpp"
#include "backends/nvidia/sm90/recurrent.hpp"
#include "core/error.hpp"
#include "device/registry.hpp"

namespace syclone::cuda {
namespace {

constexpr int oldest_capability = 8;
constexpr std::array warp_sizes{32};
constexpr std::array mma_shapes{MatrixShape{DType::float16, 16, 16, 16, 32},
                                MatrixShape{DType::bfloat16, 16, 16, 16, 32},
                                MatrixShape{DType::float32, 16, 16, 8, 32}};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) : id_{Backend::cuda, index} {
    check(driver().cuDeviceGet(&device_, index), "open a device");
    std::array<char, 256> name{};
    check(driver().cuDeviceGetName(name.data(), name.size(), device_), "name a device");
    description_ = concat(std::string_view(name.data()), ", compute capability ", capability(), ".",
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  }

  /// A GPU that is too old keeps its index, so that indices mean what they do in other libraries.
  [[nodiscard]] bool is_supported() const { return capability() >= oldest_capability; }

  [[nodiscard]] DeviceInfo info() const override { return {id_, description_, is_supported()}; }

  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    std::size_t memory = 0;
    check(driver().cuDeviceTotalMem(&memory, device_), "query a device");
    return {.compute_units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            .local_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            .local_memory_is_fast = true,
            .max_cluster_size = has_hopper_kernels() ? max_cluster_size() : 1,
            .sub_group_sizes = warp_sizes,
            .matrix_shapes = mma_shapes,
            .max_allocation_bytes = memory};
  }

  [[nodiscard]] bool is_proven() const override { return capability() == 9; }

  [[nodiscard]] std::string driver_version() const override {
    int version = 0;
    check(driver().cuDriverGetVersion(&version), "query the driver");
    return concat("CUDA ", version / 1000, ".", version % 1000 / 10);
  }

  [[nodiscard]] bool has_events() const override { return true; }

  [[nodiscard]] const KernelSet& kernels() const override {
    return has_hopper_kernels() ? nvidia::sm90_kernels : nvidia::kernels;
  }

  std::unique_ptr<Queue> make_queue(int /*threads*/) override {
    return cuda::make_queue(context(), functions_);
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocator().allocate(bytes); }
  void trim() override { allocator().trim(); }

  [[nodiscard]] std::optional<std::size_t> free_bytes() override {
    trim();
    const Scope scope(context());
    std::size_t free = 0;
    std::size_t total = 0;
    check(driver().cuMemGetInfo(&free, &total), "query a device");
    return free;
  }

  std::shared_ptr<void> allocate_shared(std::size_t bytes) override {
    const Scope scope(context());
    void* data = nullptr;
    check(driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
          "allocate pinned memory");
    return {data, [this](void* block) {
              const Scope freeing(context_);
              driver().cuMemFreeHost(block);
            }};
  }

  void order_streams(Stream producer, std::optional<Stream> consumer) override {
    cuda::order_streams(context(), producer, consumer);
  }

 private:
  [[nodiscard]] int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "query a device");
    return value;
  }

  [[nodiscard]] int capability() const {
    return attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  }

  /// Hopper runs the sm_80 code too, if the build left its own out or the driver is told to.
  [[nodiscard]] bool has_hopper_kernels() const {
    if (capability() != 9) return false;
    const Scope scope(context());
    return functions_.has(typeid(gpu::HopperGemm<1, 64>).name());
  }

  /// A part of a GPU, or one with fewer multiprocessors, cannot form the clusters that a whole one
  /// can. It is asked for the kernel that needs the largest.
  [[nodiscard]] int max_cluster_size() const {
    std::call_once(asked_, [&] {
      using Kernel = gpu::HopperRecur<Float16>;
      Kernel widest{};
      widest.cell.batch = 1;
      widest.cell.units = Kernel::max_cluster * Kernel::group_units;
      const Scope scope(context());
      max_cluster_size_ = functions_.max_cluster_size(Launch(widest));
    });
    return max_cluster_size_;
  }

  /// The context that other libraries use too. It takes memory, so listing devices leaves it alone.
  CUcontext context() const {
    std::call_once(started_, [&] {
      require<DeviceError>(is_supported(), id_, " (", description_,
                           ") is too old: it needs compute capability 8.0");
      check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "start a device");
      allocator_ = std::make_unique<Allocator>(context_);
    });
    return context_;
  }

  Allocator& allocator() {
    context();
    return *allocator_;
  }

  DeviceId id_;
  CUdevice device_ = 0;
  std::string description_;
  mutable std::once_flag started_;
  mutable CUcontext context_ = nullptr;
  mutable std::unique_ptr<Allocator> allocator_;
  mutable Functions functions_;
  mutable std::once_flag asked_;
  mutable int max_cluster_size_ = 1;
};

}  // namespace
}  // namespace syclone::cuda

void syclone_open_devices(syclone::Backend /*backend*/, syclone::Devices& devices) {
  using namespace syclone::cuda;
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count devices");
  bool any_supported = false;
  for (int index = 0; index < count; ++index) {
    auto device = std::make_unique<CudaDevice>(index);
    any_supported = any_supported || device->is_supported();
    devices.push_back(std::move(device));
  }
  if (!any_supported) {
    throw syclone::NoDevice(
        "the NVIDIA driver finds no GPU of compute capability 8.0 (Ampere) or later");
  }
}
