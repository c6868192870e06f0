#include "backends/nvidia/driver.hpp"

#include <dlfcn.h>

#include "backends/nvidia/presence.hpp"
#include "core/error.hpp"
#include "device/registry.hpp"

namespace syclone::cuda {
namespace {

template <class Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  require<DeviceError>(function != nullptr, "the NVIDIA driver is too old, as it lacks ", name,
                       ": install version 525 or later");
}

std::string describe(CUresult result, decltype(&cuGetErrorString) get_text) {
  const char* reason = nullptr;
  if (get_text != nullptr) get_text(result, &reason);
  return concat(reason == nullptr ? "unknown error" : reason, " (", static_cast<int>(result), ")");
}

/// For a driver that shows no GPU, which is at fault only if there is one.
[[noreturn]] void fail_without_gpu(const std::string& reason) {
  if (const auto evidence = find_gpu("/")) fail<DeviceError>(reason, ", although ", *evidence);
  throw NoDevice(reason);
}

/// Comes before the other functions are looked up, as an old driver without a GPU is no fault.
void start(void* library) {
  decltype(&cuInit) init = nullptr;
  resolve(library, "cuInit", init);
  const CUresult result = init(0);
  if (result == CUDA_SUCCESS) return;
  const std::string reason = concat("the NVIDIA driver does not start: ",
                                    describe(result, reinterpret_cast<decltype(&cuGetErrorString)>(
                                                         dlsym(library, "cuGetErrorString"))));
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) fail_without_gpu(reason);
  fail<DeviceError>(
      reason, result == CUDA_ERROR_NOT_INITIALIZED
                  ? ", as happens in a process that was forked after its parent used CUDA: start "
                    "processes with 'spawn'"
                  : "");
}

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail_without_gpu("libcuda.so.1 (the NVIDIA driver, version 525 or later) was not found");
  start(library);
  Driver functions{};
// cuda.h maps a name to its current version, so it is expanded before it is quoted.
#define SYCLONE_QUOTE(name) #name
#define SYCLONE_RESOLVE(name) resolve(library, SYCLONE_QUOTE(name), functions.name);
  SYCLONE_DRIVER_FUNCTIONS(SYCLONE_RESOLVE)
  functions.add_typed_dependencies = reinterpret_cast<decltype(functions.add_typed_dependencies)>(
      dlsym(library, "cuGraphAddDependencies_v2"));
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load_driver();
  return functions;
}

void check(CUresult result, std::string_view what) {
  if (result == CUDA_SUCCESS) return;
  throw_error(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::out_of_memory : ErrorKind::device,
              concat("CUDA cannot ", what, ": ", describe(result, driver().cuGetErrorString)));
}

}  // namespace syclone::cuda
