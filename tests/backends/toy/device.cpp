// A device that is really the calling thread, with little memory and no float64.
#include "device/device.hpp"

#include <algorithm>
#include <cstddef>

#include "core/memory.hpp"
#include "kernel_set.hpp"

namespace syclone::toy {
namespace {

class ToyQueue final : public Queue {
 public:
  void submit(std::span<const Launch> launches) override {
    for (const Launch& launch : launches) {
      for (std::int64_t group = 0; group < launch.grid().groups; ++group) launch.run_on_host(group);
    }
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }

  void wait() override {}
};

class ToyDevice final : public Device {
 public:
  explicit ToyDevice(Backend backend) : backend_(backend) {}

  [[nodiscard]] DeviceInfo info() const override { return {{backend_, 0}, "a toy"}; }
  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    return {.has_float64 = false, .max_allocation_bytes = 1 << 20};
  }
  [[nodiscard]] const KernelSet& kernels() const override { return toy::kernels; }

  std::unique_ptr<Queue> make_queue(int /*threads*/) override {
    return std::make_unique<ToyQueue>();
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<void> allocate_shared(std::size_t bytes) override { return allocate_host(bytes); }

 private:
  Backend backend_;
};

}  // namespace
}  // namespace syclone::toy

void syclone_open_devices(syclone::Backend backend, syclone::Devices& devices) {
  devices.push_back(std::make_unique<syclone::toy::ToyDevice>(backend));
}
