// Several elements of any type, which a work-item loads or stores with all accesses in flight.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/scalar.hpp"

namespace syclone::gpu {

template <class T, std::size_t Size>
std::array<T, Size> load_batch(const Source& source, const std::array<std::int32_t, Size>& at) {
  std::array<T, Size> values{};
  visit_storage<std::is_same_v<T, double>>(source.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (std::size_t k = 0; k < Size; ++k) values[k] = convert<T>(source.as<Stored>()[at[k]]);
  });
  return values;
}

/// Stores the first `count`.
template <class T, std::size_t Size>
void store_batch(const Sink& sink, const std::array<std::int32_t, Size>& at,
                 const std::array<T, Size>& values, int count) {
  const auto store = [&]<class Stored>(Stored) {
#pragma unroll
    for (int k = 0; k < static_cast<int>(Size); ++k) {
      if (k < count) sink.as<Stored>()[at[k]] = convert<Stored>(values[k]);
    }
  };
  if (sink.type == DType::boolean) return store(bool{});
  visit_storage<std::is_same_v<T, double>>(sink.type, store);
}

}  // namespace syclone::gpu
