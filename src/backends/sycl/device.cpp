// The sycl module: the GPU kernels as SPIR-V, on any device that the SYCL runtime offers.
#include "device/device.hpp"

#include <algorithm>
#include <sycl/sycl.hpp>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/table.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"

namespace syclone {
namespace {

namespace query = sycl::info::device;

/// Calls `action`, and turns what SYCL throws into an `Error`.
template <class Action>
decltype(auto) checked(const Action& action) {
  try {
    return action();
  } catch (const sycl::exception& error) {
    const bool lacks_memory = error.code() == sycl::errc::memory_allocation;
    throw_error(lacks_memory ? ErrorKind::out_of_memory : ErrorKind::device,
                concat("SYCL failed: ", error.what()));
  }
}

void rethrow_first(const sycl::exception_list& errors) {
  if (errors.size() != 0) std::rethrow_exception(*errors.begin());
}

class SyclQueue final : public Queue {
 public:
  SyclQueue(const sycl::context& context, const sycl::device& device)
      : queue_(context, device, rethrow_first, sycl::property::queue::in_order()) {}

  void submit(std::span<const Launch> launches) override {
    for (const Launch& launch : launches) {
      const auto found = gpu::kernel_table().find(launch.symbol());
      if (found == gpu::kernel_table().end())
        fail<DeviceError>("the sycl module lacks the kernel ", launch.name());
      checked([&] { found->second(queue_, launch); });
    }
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) checked([&] { queue_.memcpy(to, from, bytes).wait_and_throw(); });
  }

  void wait() override {
    checked([&] { queue_.wait_and_throw(); });
  }

 private:
  sycl::queue queue_;
};

class SyclDevice final : public Device {
 public:
  SyclDevice(const sycl::device& device, int index)
      : device_(device),
        context_(device),
        info_{{Backend::sycl, index},
              concat(device.get_info<sycl::info::device::name>(), ", ",
                     device.get_platform().get_info<sycl::info::platform::name>()),
              device.is_gpu()} {
    for (const std::size_t size : device.get_info<query::sub_group_sizes>())
      sub_group_sizes_.push_back(static_cast<int>(size));
  }

  [[nodiscard]] DeviceInfo info() const override { return info_; }

  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    return {.compute_units = static_cast<int>(device_.get_info<query::max_compute_units>()),
            .local_bytes = static_cast<int>(device_.get_info<query::local_mem_size>()),
            .local_memory_is_fast =
                device_.get_info<query::local_mem_type>() == sycl::info::local_mem_type::local,
            .sub_group_sizes = sub_group_sizes_,
            .has_float64 = device_.has(sycl::aspect::fp64),
            .max_allocation_bytes = device_.get_info<query::max_mem_alloc_size>()};
  }

  [[nodiscard]] const KernelSet& kernels() const override {
    const bool fits = device_.get_info<query::max_work_group_size>() >= gpu::max_group_size &&
                      device_.get_info<query::local_mem_size>() >= gpu::min_local_bytes;
    return fits ? gpu::kernels : portable_kernels;
  }

  std::unique_ptr<Queue> make_queue(int /*threads*/) override {
    return checked([&] { return std::make_unique<SyclQueue>(context_, device_); });
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return allocate(bytes, sycl::usm::alloc::device);
  }
  std::shared_ptr<void> allocate_shared(std::size_t bytes) override {
    return allocate(bytes, sycl::usm::alloc::host);
  }

 private:
  std::shared_ptr<void> allocate(std::size_t bytes, sycl::usm::alloc kind) {
    constexpr std::size_t alignment = 128;  // The most that OpenCL promises.
    void* data = checked([&] {
      return sycl::aligned_alloc(alignment, std::max(bytes, alignment), device_, context_, kind);
    });
    require<OutOfMemoryError>(data != nullptr, info_.id, " is out of memory: cannot allocate ",
                              bytes, " bytes");
    return {data, [this](void* block) { sycl::free(block, context_); }};
  }

  sycl::device device_;
  sycl::context context_;
  DeviceInfo info_;
  std::vector<int> sub_group_sizes_;
};

bool runs_our_kernels(const sycl::device& device) {
  return device.has(sycl::aspect::usm_device_allocations) &&
         device.has(sycl::aspect::usm_host_allocations) && device.has(sycl::aspect::fp64);
}

}  // namespace
}  // namespace syclone

void syclone_open_devices(syclone::Backend /*backend*/, syclone::Devices& devices) {
  using namespace syclone;
  checked([&] {
    std::vector<sycl::device> found = sycl::device::get_devices();
    require<DeviceError>(!found.empty(),
                         "the SYCL runtime finds no device: install a Level Zero or OpenCL driver "
                         "(intel-opencl-rt gives a device on any x86 machine)");
    std::ranges::stable_partition(found, &sycl::device::is_gpu);
    for (const sycl::device& device : found) {
      if (runs_our_kernels(device))
        devices.push_back(std::make_unique<SyclDevice>(device, devices.size()));
    }
    require<DeviceError>(!devices.empty(),
                         "no SYCL device here has both unified shared memory and fp64");
  });
}
