// Aligned runs of elements, loaded and stored in one access and held as floats.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <sycl/sycl.hpp>

#include "core/scalar.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/gpu/kernels.hpp"
#include "kernels/visit_float.hpp"

namespace syclone::gpu {

template <class T, int Width>
struct alignas(std::min<std::size_t>(sizeof(T) * Width, vector_bytes)) Run : std::array<T, Width> {
};

template <int Width>
using Floats = Run<float, Width>;
using Quad = Floats<quad>;

template <class To, class From, int Width>
Run<To, Width> convert_run(Run<From, Width> from) {
  Run<To, Width> to;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) to[lane] = convert<To>(from[lane]);
  return to;
}

/// A vector of any type, which the compiler loads in one piece.
using Bits = sycl::vec<std::uint32_t, vector_bytes / 4>;

template <class Stored, int Width = vector_bytes / sizeof(Stored)>
Floats<Width> unpack(const Bits& bits) {
  return convert_run<float>(sycl::bit_cast<Run<Stored, Width>>(bits));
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

/// `Epilogue::operator()` on a quad, with the bias and the residual already loaded.
inline Quad finish(const Epilogue& epilogue, Quad sums, const Quad& bias, const Quad& residual) {
  const Activation& activation = epilogue.activation;
#pragma unroll
  for (int lane = 0; lane < quad; ++lane) {
    sums[lane] = sums[lane] * epilogue.scale + bias[lane] + residual[lane];
  }
  if (activation.kind == Activation::Kind::clamp) {
#pragma unroll
    for (float& sum : sums) sum = activation.clamp(sum);
  } else if (activation.kind != Activation::Kind::none) {
#pragma unroll
    for (float& sum : sums) sum = activation(sum);
  }
  return sums;
}

}  // namespace syclone::gpu
