// ONNX Runtime's C++ wrappers, over the table of functions that the host hands to the plugin.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>

namespace syclone::ort {

/// The second number of the host's version, which is set when the library is registered.
inline int host_release = 0;

/// Does `action`, and gives what it throws as a status, since no exception may reach the host.
template <class Action>
OrtStatus* guarded(const Action& action, OrtErrorCode code = ORT_EP_FAIL) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(code, error.what());
  } catch (...) {
    return Ort::GetApi().CreateStatus(code, "Syclone has met an unknown exception");
  }
}

}  // namespace syclone::ort
