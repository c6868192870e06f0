#include "devices/cuda/driver.hpp"

#include <dlfcn.h>

#include "core/error.hpp"

namespace syclone::cuda {
namespace {

template <class Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  require(function != nullptr, "the NVIDIA driver is too old, as it lacks ", name,
          ": install version 525 or later");
}

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr,
          "libcuda.so.1 was not found: install the NVIDIA driver, version 525 or later");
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
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  fail("CUDA cannot ", what, ": ", reason == nullptr ? "unknown error" : reason, " (",
       static_cast<int>(result), ")");
}

}  // namespace syclone::cuda
