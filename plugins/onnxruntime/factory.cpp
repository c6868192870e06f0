// What ONNX Runtime calls when the library is registered.
#include <charconv>
#include <memory>
#include <span>
#include <string_view>

#include "provider.hpp"

namespace syclone::ort {
namespace {

/// It stands on the CPU's entry and takes host memory, since ONNX Runtime does not find every GPU.
void offer_device(OrtEpFactory& factory, std::span<const OrtHardwareDevice* const> hardware,
                  std::span<OrtEpDevice*> offers, std::size_t& count) {
  count = 0;
  for (const OrtHardwareDevice* entry : hardware) {
    Ort::ConstHardwareDevice device(entry);
    if (device.Type() == OrtHardwareDeviceType_CPU && count == 0 && !offers.empty())
      offers[count++] = Ort::EpDevice(factory, device).release();
  }
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{};
  factory.ort_version_supported = ORT_API_VERSION;
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Syclone"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return SYCLONE_VERSION; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                                   std::size_t size, OrtEpDevice** offers, std::size_t room,
                                   std::size_t* count) noexcept {
    return guarded([&] { offer_device(*self, {hardware, size}, {offers, room}, *count); });
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*,
                        const OrtKeyValuePairs* const*, std::size_t,
                        const OrtSessionOptions* options, const OrtLogger* logger,
                        OrtEp** provider) noexcept {
    *provider = nullptr;
    return guarded([&] { *provider = std::make_unique<Provider>(*options, *logger).release(); },
                   ORT_INVALID_ARGUMENT);
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };

  // ONNX Runtime calls these even for a provider without memory or streams of its own.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace syclone::ort

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" {

[[gnu::visibility("default")]] OrtStatus* CreateEpFactories(
    const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
    OrtEpFactory** factories, std::size_t room, std::size_t* count) noexcept {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Syclone needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  const std::string_view version = base->GetVersionString();
  const std::string_view release = version.substr(version.find('.') + 1);
  std::from_chars(release.begin(), release.end(), syclone::ort::host_release);
  static OrtEpFactory factory = syclone::ort::make_factory();
  *count = room > 0 ? 1 : 0;
  if (room > 0) *factories = &factory;
  return nullptr;
}

[[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) noexcept {
  return nullptr;
}
}
// NOLINTEND(readability-identifier-naming)
