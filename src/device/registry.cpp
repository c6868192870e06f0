#include "device/registry.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <charconv>
#include <filesystem>

#include "core/error.hpp"
#include "core/fork.hpp"
#include "backends/cpu/device.hpp"

namespace syclone {
namespace {

constexpr std::array all_backends{Backend::cpu, Backend::cuda, Backend::sycl};

constexpr std::string_view forked =
    "this process was forked after its parent started the driver: start processes with 'spawn', or "
    "ask for device 'cpu'";

/// A back end's devices, or why it has none.
struct Offer {
  Devices devices;
  std::string reason;
  bool has_failed = false;  ///< There may be a device, but its driver does not work.
  int fork_depth = syclone::fork_depth();
};

std::filesystem::path module_path(Backend backend) {
  Dl_info library{};
  dladdr(&all_backends, &library);
  return std::filesystem::path(library.dli_fname)
      .replace_filename(concat("libsyclone_", backend, ".so"));
}

void open_module(Backend backend, Devices& devices) {
  const std::filesystem::path path = module_path(backend);
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    throw NoDevice(concat("this build has no ", backend,
                          " module: build Syclone with `make build`, or install its wheel"));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "syclone_open_devices");
  if (entry == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message per thread.
    fail("its module does not load (", dlerror(), ")",
         backend == Backend::sycl ? ": install the SYCL runtime, intel-sycl-rt 2025.3" : "");
  }
  reinterpret_cast<decltype(&syclone_open_devices)>(entry)(devices);
}

/// Never freed, since tensors may outlive static destructors, and drivers may not.
const Offer& load(Backend backend) {
  auto* offer = new Offer;
  try {
    if (backend == Backend::cpu) {
      offer->devices.push_back(make_cpu_device());
    } else {
      open_module(backend, offer->devices);
    }
  } catch (const Error& error) {
    offer->devices.clear();
    offer->reason = error.what();
    offer->has_failed = dynamic_cast<const NoDevice*>(&error) == nullptr;
  }
  return *offer;
}

const Offer& offer_of(Backend backend) {
  struct Slot {
    Mutex loading;
    std::atomic<const Offer*> offer;
  };
  static std::array<Slot, all_backends.size()> slots;
  Slot& slot = slots.at(static_cast<std::size_t>(backend));
  if (slot.offer == nullptr) {
    const std::scoped_lock lock(slot.loading);
    if (slot.offer == nullptr) slot.offer = &load(backend);
  }
  return *slot.offer;
}

/// Starting SYCL takes most of a second, which "auto" spends only if the kernel drives a GPU.
bool has_gpu_nodes() {
  std::error_code error;
  return std::filesystem::exists("/dev/dri", error) || std::filesystem::exists("/dev/dxg", error);
}

DeviceId best_device() {
  // A missing SYCL runtime is no such fault: it is optional, and any display makes a GPU node.
  const Offer& cuda = offer_of(Backend::cuda);
  require(!cuda.has_failed, "device 'auto' cannot use the GPU: ", cuda.reason,
          ". Ask for device 'cpu' to do without it");
  for (const Backend backend : {Backend::cuda, Backend::sycl}) {
    if (backend == Backend::sycl && !has_gpu_nodes()) continue;
    for (const auto& device : offer_of(backend).devices) {
      if (const DeviceInfo info = device->info(); info.is_gpu) return info.id;
    }
  }
  return {};
}

DeviceId parse_device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::string_view digits = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  int index = -1;
  const char* end = std::to_address(digits.end());
  const bool is_number =
      std::from_chars(std::to_address(digits.begin()), end, index).ptr == end && index >= 0;
  for (const Backend backend : all_backends) {
    if (is_number && name.substr(0, colon) == to_string(backend)) return {backend, index};
  }
  fail("unknown device '", name, "': expected auto, cpu, sycl[:N] or cuda[:N]");
}

}  // namespace

bool is_inherited(DeviceId id) {
  const Offer& offer = offer_of(id.backend);
  return id.backend != Backend::cpu && !offer.devices.empty() && offer.fork_depth != fork_depth();
}

void check_not_inherited(DeviceId id) {
  require(!is_inherited(id), "device ", id, " is not available: ", forked);
}

Device& open_device(DeviceId id) {
  check_not_inherited(id);
  const Offer& offer = offer_of(id.backend);
  require(!offer.devices.empty(), "device ", id, " is not available: ", offer.reason);
  require(0 <= id.index && id.index < std::ssize(offer.devices), "device ", id.backend, ":",
          id.index, " is not available: this machine has ", offer.devices.size(), " ", id.backend,
          " device(s)");
  return *offer.devices[id.index];
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> infos;
  for (const Backend backend : all_backends) {
    if (is_inherited({backend})) continue;
    for (const auto& device : offer_of(backend).devices) infos.push_back(device->info());
  }
  return infos;
}

std::vector<MissingBackend> missing_backends() {
  std::vector<MissingBackend> missing;
  for (const Backend backend : all_backends) {
    const Offer& offer = offer_of(backend);
    if (offer.devices.empty()) missing.push_back({backend, offer.reason});
    if (is_inherited({backend})) missing.push_back({backend, std::string(forked)});
  }
  return missing;
}

DeviceInfo find_device(std::string_view name) {
  return open_device(name == "auto" ? best_device() : parse_device(name)).info();
}

}  // namespace syclone
