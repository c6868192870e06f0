// Aligned runs of elements, loaded and stored in one access and held as floats.
#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/gpu/kernels.hpp"

namespace syclone::gpu {

template <class T, int Width>
struct alignas(sizeof(T) * Width) Run : std::array<T, Width> {};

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

template <int Width, class Stored>
Floats<Width> load_run(const Stored* from) {
  return convert_run<float>(*reinterpret_cast<const Run<Stored, Width>*>(from));
}

template <class Stored, int Width>
void store_run(Stored* to, const Floats<Width>& values) {
  *reinterpret_cast<Run<Stored, Width>*>(to) = convert_run<Stored>(values);
}

/// Calls `visitor` with a value of the type that stores a float. A loop that stands inside the
/// visitor is free of tests for the type.
template <class Visitor>
void visit_float(DType type, const Visitor& visitor) {
  if (type == DType::float32) {
    visitor(float{});
  } else if (type == DType::float16) {
    visitor(Float16{});
  } else {
    visitor(BFloat16{});
  }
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
