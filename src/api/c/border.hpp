// What the functions of the C interface share.
#pragma once

#include <functional>
#include <span>

#include "core/error.hpp"
#include "syclone/c_api.h"
#include "syclone/graph.hpp"

struct SycloneValue {
  syclone::Datum datum;
};

struct SycloneModel {
  /// The ports as C sees them, and what they point into.
  struct Ports {
    explicit Ports(std::vector<syclone::TensorInfo> given);

    std::vector<syclone::TensorInfo> infos;
    std::vector<syclone::Shape> shapes;
    std::vector<SyclonePort> list;
  };

  syclone::Graph graph;
  Ports inputs{graph.inputs()};
  Ports outputs{graph.outputs()};
};

namespace syclone::c {

/// Turns whatever `action` throws into a status, and the thread's last error.
SycloneStatus guarded(const std::function<void()>& action) noexcept;

/// What a parameter points to. Throws `Error` if it is null.
template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) fail("the parameter '", name, "' is null");
  return *pointer;
}

inline std::string given_text(const char* text, const char* name) { return &given(text, name); }

template <class T>
std::span<T> given_list(T* items, std::size_t count, const char* name) {
  return {count == 0 ? nullptr : &given(items, name), count};
}

/// Gives the caller a new handle of what `make` returns.
template <class Handle, class Make>
SycloneStatus create(Handle** handle, const Make& make) noexcept {
  return guarded([&] {
    require(handle != nullptr, "the place for the result is null");
    *handle = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new): it is guarded.
  });
}

const Tensor& given_tensor(const SycloneValue* value, const char* name);
Data given_feeds(const SycloneFeed* feeds, std::size_t count);
Tensors given_tensors(const SycloneFeed* feeds, std::size_t count);

}  // namespace syclone::c
