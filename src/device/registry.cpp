#include "device/registry.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <deque>
#include <filesystem>
#include <set>

#include "core/error.hpp"
#include "core/fork.hpp"
#include "core/module.hpp"
#include "device/settings.hpp"

namespace syclone {
namespace {

constexpr std::string_view module_prefix = "libsyclone_backend_";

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

struct Slot {
  explicit Slot(std::string name) : name(std::move(name)) {}

  std::string name;
  Mutex loading;
  std::atomic<const Offer*> offer;
};

/// Where modules are looked for, in this order.
std::vector<std::filesystem::path> module_folders() {
  const std::string more = setting("SYCLONE_BACKENDS");
  if (more.empty()) return {module_folder()};
  return {module_folder(), std::filesystem::absolute(more)};
}

/// Indexed by `Backend`. Those that it enumerates are known even to a build that lacks them, so
/// that errors can say what to install. Any other module gets the next number.
std::deque<Slot>& slots() {
  static auto* const all = [] {
    auto* slots = new std::deque<Slot>;
    for (const char* name : {"cpu", "sycl", "cuda"}) slots->emplace_back(name);
    std::set<std::string> modules;
    std::error_code error;
    for (const std::filesystem::path& folder : module_folders()) {
      for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
        const std::string stem = file.path().stem();
        if (stem.starts_with(module_prefix) && file.path().extension() == ".so")
          modules.insert(stem.substr(module_prefix.size()));
      }
    }
    for (const std::string& name : modules) {
      if (std::ranges::count(*slots, name, &Slot::name) == 0) slots->emplace_back(name);
    }
    return slots;
  }();
  return *all;
}

/// In the order in which users see them.
std::vector<Backend> all_backends() {
  std::vector backends{Backend::cpu, Backend::cuda, Backend::sycl};
  while (backends.size() < slots().size()) backends.push_back(Backend(backends.size()));
  return backends;
}

void open_module(Backend backend, Devices& devices) {
  std::filesystem::path path;
  const bool is_found = std::ranges::any_of(module_folders(), [&](const auto& folder) {
    std::error_code error;
    return std::filesystem::exists(path = folder / concat(module_prefix, backend, ".so"), error);
  });
  if (!is_found) {
    throw NoDevice(concat("this build has no ", backend,
                          " module: build Syclone with `make build`, or install its wheel"));
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "syclone_open_devices");
  if (entry == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message per thread.
    const char* reason = dlerror();
    fail<DeviceError>(
        "its module does not load (", reason, ")",
        backend == Backend::sycl ? ": install the SYCL runtime, intel-sycl-rt 2025.3" : "");
  }
  reinterpret_cast<decltype(&syclone_open_devices)>(entry)(backend, devices);
}

/// Never freed, since tensors may outlive static destructors, and drivers may not.
const Offer& load(Backend backend) {
  auto* offer = new Offer;
  try {
    if (backend == Backend::cpu) {
      offer->devices.push_back(make_host_device());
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
  Slot& slot = slots().at(static_cast<std::size_t>(backend));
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
  require<DeviceError>(!cuda.has_failed, "device 'auto' cannot use the GPU: ", cuda.reason,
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
  for (const Backend backend : all_backends()) {
    if (is_number && name.substr(0, colon) == to_string(backend)) return {backend, index};
  }
  std::string expected = "auto, cpu";
  for (std::size_t known = 1; known < slots().size(); ++known)
    expected += concat(known + 1 < slots().size() ? ", " : " or ", slots()[known].name, "[:N]");
  fail<DeviceError>("unknown device '", name, "': expected ", expected);
}

}  // namespace

std::string_view to_string(Backend backend) {
  return slots().at(static_cast<std::size_t>(backend)).name;
}

std::string to_string(DeviceId device) {
  return device.backend == Backend::cpu ? "cpu" : concat(device.backend, ":", device.index);
}

Target host_target() {
  const Device& host = open_device({});
  return {host.capabilities(1), &host.kernels()};
}

bool is_inherited(DeviceId id) {
  const Offer& offer = offer_of(id.backend);
  return id.backend != Backend::cpu && !offer.devices.empty() && offer.fork_depth != fork_depth();
}

void check_not_inherited(DeviceId id) {
  require<DeviceError>(!is_inherited(id), "device ", id, " is not available: ", forked);
}

Device& open_device(DeviceId id) {
  check_not_inherited(id);
  const Offer& offer = offer_of(id.backend);
  require<DeviceError>(!offer.devices.empty(), "device ", id, " is not available: ", offer.reason);
  require<DeviceError>(0 <= id.index && id.index < std::ssize(offer.devices), "device ", id.backend,
                       ":", id.index, " is not available: this machine has ", offer.devices.size(),
                       " ", id.backend, " device(s)");
  return *offer.devices[id.index];
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> infos;
  for (const Backend backend : all_backends()) {
    if (is_inherited({backend})) continue;
    for (const auto& device : offer_of(backend).devices) infos.push_back(device->info());
  }
  return infos;
}

std::vector<MissingBackend> missing_backends() {
  std::vector<MissingBackend> missing;
  for (const Backend backend : all_backends()) {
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
