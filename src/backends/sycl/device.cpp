// The sycl module: the GPU kernels, on any device of the SYCL runtime that they were compiled for.
#include "device/device.hpp"

#include <algorithm>
#include <cstdlib>
#include <sycl/sycl.hpp>

#include "backends/gpu/direct/kernels.hpp"
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/matrix.hpp"
#include "backends/sycl/listing.hpp"
#include "backends/sycl/queue.hpp"
#include "core/memory.hpp"

namespace syclone {
namespace {

namespace query = sycl::info::device;
namespace intel_query = sycl::ext::intel::info::device;
namespace experimental = sycl::ext::oneapi::experimental;

/// Intel counts a core's vector engines, which share their local memory.
int count_multiprocessors(const sycl::device& device) {
  const auto units = device.get_info<query::max_compute_units>();
  const bool counts_engines =
      device.is_gpu() && device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice);
  const auto engines =
      counts_engines ? device.get_info<intel_query::gpu_eu_count_per_subslice>() : 1;
  return static_cast<int>(std::max(units / std::max(engines, 1U), 1U));
}

bool has_instruction(const sycl::device& device, const MatrixShape& shape) {
  using Type = experimental::matrix::matrix_type;
  const Type factor = shape.dtype == DType::float16 ? Type::fp16 : Type::bf16;
  return std::ranges::any_of(
      device.get_info<experimental::info::device::matrix_combinations>(), [&](const auto& offer) {
        return offer.atype == factor && offer.btype == factor && offer.ctype == Type::fp32 &&
               offer.dtype == Type::fp32 && std::cmp_equal(offer.nsize, shape.n) &&
               std::cmp_equal(offer.ksize, shape.k) &&
               (std::cmp_equal(offer.msize, shape.m) ||
                std::cmp_less_equal(shape.m, offer.max_msize));
      });
}

/// Those that the device has, and this module has kernels for.
template <class... Units>
std::vector<MatrixShape> find_matrix_shapes(const sycl::device& device,
                                            gpu::matrix::List<Units...> /*units*/) {
  std::vector<MatrixShape> shapes{Units::shape(DType::float16)...,
                                  Units::shape(DType::bfloat16)...};
  const std::vector<std::size_t> sizes = device.get_info<query::sub_group_sizes>();
  std::erase_if(shapes, [&](const MatrixShape& shape) {
    return !device.is_gpu() || std::ranges::count(sizes, shape.lanes) == 0 ||
           !has_instruction(device, shape);
  });
  return shapes;
}

class SyclDevice final : public Device {
 public:
  SyclDevice(const sycl::device& device, int index)
      : device_(device),
        context_(device),
        info_{{Backend::sycl, index},
              concat(device.get_info<sycl::info::device::name>(), ", ",
                     device.get_platform().get_info<sycl::info::platform::name>()),
              device.is_gpu()} {
    using namespace gpu::matrix;
    matrix_shapes_ = find_matrix_shapes(device, List<SYCLONE_MATRIX_UNITS>{});
    for (const std::size_t size : device.get_info<query::sub_group_sizes>())
      sub_group_sizes_.push_back(static_cast<int>(size));
  }

  [[nodiscard]] DeviceInfo info() const override { return info_; }

  [[nodiscard]] bool is_proven() const override {
    return device_.is_cpu() &&
           device_.get_platform().get_info<sycl::info::platform::vendor>().starts_with("Intel");
  }

  [[nodiscard]] std::string driver_version() const override {
    return device_.get_info<query::driver_version>();
  }

  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    return {.compute_units = count_multiprocessors(device_),
            .local_bytes = static_cast<int>(device_.get_info<query::local_mem_size>()),
            .local_memory_is_fast =
                device_.get_info<query::local_mem_type>() == sycl::info::local_mem_type::local,
            .vector_width = static_cast<int>(device_.get_info<query::native_vector_width_float>()),
            .sub_group_sizes = sub_group_sizes_,
            .matrix_shapes = matrix_shapes_,
            .has_float64 = device_.has(sycl::aspect::fp64),
            .max_allocation_bytes = device_.get_info<query::max_mem_alloc_size>()};
  }

  [[nodiscard]] const KernelSet& kernels() const override {
    const bool fits = device_.get_info<query::max_work_group_size>() >= gpu::max_group_size &&
                      device_.get_info<query::local_mem_size>() >= gpu::min_local_bytes;
    if (!fits) return portable_kernels;
    return device_.is_cpu() ? gpu::direct_kernels : gpu::kernels;
  }

  std::unique_ptr<Queue> make_queue(int /*threads*/) override {
    return make_sycl_queue(context_, device_);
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
  std::vector<MatrixShape> matrix_shapes_;
};

#ifdef SYCLONE_AMD
constexpr std::string_view no_device =
    "the SYCL runtime finds no AMD GPU of this build's "
    "architecture: it needs a HIP adapter, and ROCm";

bool takes_our_code(const sycl::device& device) {
  return sycl::device(device).ext_oneapi_architecture_is(experimental::architecture::SYCLONE_AMD);
}
#else
constexpr std::string_view no_device =
    "the SYCL runtime finds no device with unified shared memory: install a Level Zero or OpenCL "
    "driver (intel-opencl-rt gives a device on any x86 machine)";

bool takes_our_code(const sycl::device& device) {
  return device.get_backend() == sycl::backend::ext_oneapi_level_zero ||
         device.get_backend() == sycl::backend::opencl;
}
#endif

std::string identify(const sycl::device& device) {
  if (!device.is_gpu() || !device.has(sycl::aspect::ext_intel_device_info_uuid))
    return device.get_info<query::name>();
  const auto uuid = device.get_info<intel_query::uuid>();
  return {uuid.begin(), uuid.end()};
}

/// GPUs' drivers keep compiled kernels on disk by themselves. The runtime does so for other
/// devices, but only if the environment says so. Beside a GPU that is not safe: DPC++ 2025.3 then
/// crashes on the bfloat16 kernels of other libraries in the process.
void cache_kernels_on_disk(std::span<const ListedDevice> listed) {
  if (std::ranges::none_of(listed, &ListedDevice::is_gpu))
    setenv("SYCL_CACHE_PERSISTENT", "1", 0);  // NOLINT(concurrency-mt-unsafe): it has no other way.
}

}  // namespace
}  // namespace syclone

void syclone_open_devices(syclone::Backend /*backend*/, syclone::Devices& devices) {
  using namespace syclone;
  checked([&] {
    std::vector<sycl::device> usable;
    std::vector<ListedDevice> listed;
    for (std::size_t driver = 0; const sycl::platform& platform : sycl::platform::get_platforms()) {
      for (const sycl::device& device : platform.get_devices()) {
        if (!takes_our_code(device) || !device.has(sycl::aspect::usm_device_allocations) ||
            !device.has(sycl::aspect::usm_host_allocations))
          continue;
        usable.push_back(device);
        listed.push_back({identify(device), driver, device.is_gpu(),
                          device.get_backend() == sycl::backend::opencl});
      }
      ++driver;
    }
    require<DeviceError>(!listed.empty(), no_device);
    cache_kernels_on_disk(listed);
    for (const std::size_t index : offer_once(listed))
      devices.push_back(std::make_unique<SyclDevice>(usable[index], devices.size()));
  });
}
