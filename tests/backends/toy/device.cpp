// A device that is really the calling thread, with little memory and no float64. The second one
// leaves out the last work-group of each launch that has several.
#include "device/device.hpp"

#include <algorithm>
#include <cstddef>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "kernel_set.hpp"

namespace syclone::toy {
namespace {

constexpr std::size_t max_bytes = 1 << 20;

class ToyQueue final : public Queue {
 public:
  explicit ToyQueue(bool is_faulty) : is_faulty_(is_faulty) {}

  void submit(std::span<const Launch> launches) override {
    for (const Launch& launch : launches) {
      const std::int64_t groups = launch.grid().groups;
      for (std::int64_t group = 0; group < groups - (is_faulty_ && groups > 1 ? 1 : 0); ++group)
        launch.run_on_host(group);
    }
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }

  void wait() override {}

 private:
  bool is_faulty_;
};

class ToyDevice final : public Device {
 public:
  explicit ToyDevice(DeviceId id) : id_(id) {}

  [[nodiscard]] DeviceInfo info() const override {
    return {id_, id_.index == 0 ? "a toy" : "a broken toy"};
  }
  [[nodiscard]] Capabilities capabilities(int /*threads*/) const override {
    return {.has_float64 = false, .max_allocation_bytes = max_bytes};
  }
  [[nodiscard]] const KernelSet& kernels() const override { return toy::kernels; }

  std::unique_ptr<Queue> make_queue(int /*threads*/) override {
    return std::make_unique<ToyQueue>(id_.index == 1);
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    require<OutOfMemoryError>(bytes <= max_bytes, "the toy cannot allocate ", bytes, " bytes");
    std::shared_ptr<void> memory = allocate_host(bytes);
    std::fill_n(static_cast<std::byte*>(memory.get()), bytes, std::byte{0});
    return memory;
  }
  std::shared_ptr<void> allocate_shared(std::size_t bytes) override { return allocate_host(bytes); }

 private:
  DeviceId id_;
};

}  // namespace
}  // namespace syclone::toy

void syclone_open_devices(syclone::Backend backend, syclone::Devices& devices) {
  for (const int index : {0, 1})
    devices.push_back(std::make_unique<syclone::toy::ToyDevice>(syclone::DeviceId{backend, index}));
}
