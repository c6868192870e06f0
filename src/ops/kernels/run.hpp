// Aligned runs of elements, loaded and stored in one access and held as floats.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "ops/kernels/visit_float.hpp"

// Device code keeps a run in registers only if its loops are unrolled. Host code vectorises them.
#ifdef __SYCL_DEVICE_ONLY__
#define SYCLONE_UNROLL _Pragma("unroll")
#else
#define SYCLONE_UNROLL
#endif

namespace syclone {

template <class T, int Width>
struct alignas(std::min<std::size_t>(sizeof(T) * Width, vector_bytes)) Run : std::array<T, Width> {
};

template <int Width>
using Floats = Run<float, Width>;

template <class To, class From, int Width>
Run<To, Width> convert_run(Run<From, Width> from) {
  Run<To, Width> to;
  SYCLONE_UNROLL
  for (int lane = 0; lane < Width; ++lane) to[lane] = convert<To>(from[lane]);
  return to;
}

template <int Width, class Stored>
Floats<Width> load_run(const Stored* from) {
  return convert_run<float>(*reinterpret_cast<const Run<Stored, Width>*>(from));
}

template <class Stored, int Width>
void store_run(Stored* to, const Floats<Width>& values) {
  *reinterpret_cast<Run<Stored, Width>*>(to) = convert_run<Stored>(values);
}

template <int Width>
Floats<Width> load_run(const Source& source, std::int64_t position) {
  Floats<Width> values;
  visit_float(source.type, [&]<class Stored>(Stored) {
    values = load_run<Width>(source.as<Stored>() + position);
  });
  return values;
}

template <int Width>
void store_run(const Sink& sink, std::int64_t position, const Floats<Width>& values) {
  visit_float(sink.type,
              [&]<class Stored>(Stored) { store_run(sink.as<Stored>() + position, values); });
}

}  // namespace syclone
