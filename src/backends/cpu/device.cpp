// The cpu device, which is built into the library.
#include <malloc.h>

#include <cstring>

#include "backends/cpu/cores.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/limits.hpp"
#include "backends/cpu/products/gemm.hpp"
#include "backends/cpu/thread_pool.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "device/registry.hpp"
#include "device/settings.hpp"

namespace syclone {
namespace {

class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(int threads) : threads_(threads) {}

  void submit(std::span<const Launch> launches) override { cpu::run_launches(launches, threads_); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void wait() override {}

 private:
  int threads_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice()
      : description_(concat(cpu::processor_name(), ", ", blaming("SYCLONE_CPU_ISA", [] {
                              return cpu::select_instruction_set(setting("SYCLONE_CPU_ISA"));
                            }))) {}

  [[nodiscard]] DeviceInfo info() const override { return {{}, description_}; }
  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] std::optional<std::size_t> free_bytes() override { return cpu::free_memory(); }

  [[nodiscard]] Capabilities capabilities(int threads) const override {
    return {.compute_units = threads > 0 ? threads : cpu::usable_cores()};
  }
  [[nodiscard]] const KernelSet& kernels() const override { return cpu::kernels; }

  std::unique_ptr<Queue> make_queue(int threads) override {
    return std::make_unique<CpuQueue>(threads);
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<void> allocate_shared(std::size_t bytes) override { return allocate_host(bytes); }

#ifdef __GLIBC__
  void trim() override { malloc_trim(0); }
#endif

 private:
  std::string description_;
};

}  // namespace

constinit const KernelSet cpu::kernels{
    &portable_kernels,
    {.half_storage = HalfStorage::widened,
     .gains_from =
         [](DType half) { return half == DType::bfloat16 && can_multiply(Words::bfloat16_pairs); },
     .concatenates_in_place = true,
     .takes_long_runs = true,
     .scales_changing_filters = true}};

std::unique_ptr<Device> make_host_device() { return std::make_unique<CpuDevice>(); }

}  // namespace syclone
