#include "backends/nvidia/generated/routines.hpp"

#include <cstdint>
#include <sycl/sycl.hpp>
#include <tuple>

#include "core/scalar.hpp"

namespace syclone::cuda {
namespace {

using Word = std::uint64_t;
using Arithmetics = std::tuple<float, double, std::int64_t>;
using Storages =
    std::tuple<float, Float16, BFloat16, double, std::int8_t, std::int16_t, std::int32_t,
               std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t, Word, bool>;

template <class T>
using BitsOf = std::tuple_element_t<std::countr_zero(sizeof(T)),
                                    std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, Word>>;

template <class T>
T from_word(Word word) {
  return std::bit_cast<T>(static_cast<BitsOf<T>>(word));
}

template <class T>
Word to_word(T value) {
  return std::bit_cast<BitsOf<T>>(value);
}

template <int Number>
Word compute(Word a, Word b) {
  using T = std::tuple_element_t<Number % Routine::count / Routine::per_arithmetic, Arithmetics>;
  constexpr int own = Number % Routine::per_arithmetic;
  if constexpr (Number >= Routine::count) {
    return a;
  } else if constexpr (own >= Routine::first_store) {
    using Stored = std::tuple_element_t<own - Routine::first_store, Storages>;
    return to_word(convert<Stored>(from_word<T>(a)));
  } else if constexpr (own >= Routine::first_load) {
    using Stored = std::tuple_element_t<own - Routine::first_load, Storages>;
    using Read = std::conditional_t<std::is_same_v<Stored, bool>, std::uint8_t, Stored>;
    return to_word(convert<T>(from_word<Read>(a)));
  } else if constexpr (own == Routine::settle) {
    return to_word(settle_nan(from_word<T>(a)));
  } else {
    return to_word(apply(static_cast<Fn>(own), from_word<T>(a), from_word<T>(b)));
  }
}

template <int Number>
void run_routine() {
  Word a = 0;
  Word b = 0;
  asm volatile("mov.b64 %0, %%a; mov.b64 %1, %%b;" : "=l"(a), "=l"(b));
  asm volatile("mov.b64 %%a, %0;" ::"l"(compute<Number>(a, b)));
}

}  // namespace

// A template's instances would be inlined away, or have names that only a compiler knows.
// clang-format off
#define SYCLONE_ROUTINE(digits) \
  extern "C" SYCL_EXTERNAL void syclone_routine_##digits() { run_routine<0x##digits>(); }
#define SYCLONE_SIXTEEN(high) \
  SYCLONE_ROUTINE(high##0) SYCLONE_ROUTINE(high##1) SYCLONE_ROUTINE(high##2) SYCLONE_ROUTINE(high##3) \
  SYCLONE_ROUTINE(high##4) SYCLONE_ROUTINE(high##5) SYCLONE_ROUTINE(high##6) SYCLONE_ROUTINE(high##7) \
  SYCLONE_ROUTINE(high##8) SYCLONE_ROUTINE(high##9) SYCLONE_ROUTINE(high##a) SYCLONE_ROUTINE(high##b) \
  SYCLONE_ROUTINE(high##c) SYCLONE_ROUTINE(high##d) SYCLONE_ROUTINE(high##e) SYCLONE_ROUTINE(high##f)
SYCLONE_SIXTEEN(0) SYCLONE_SIXTEEN(1) SYCLONE_SIXTEEN(2) SYCLONE_SIXTEEN(3) SYCLONE_SIXTEEN(4)
SYCLONE_SIXTEEN(5) SYCLONE_SIXTEEN(6) SYCLONE_SIXTEEN(7) SYCLONE_SIXTEEN(8) SYCLONE_SIXTEEN(9)
SYCLONE_SIXTEEN(a) SYCLONE_SIXTEEN(b) SYCLONE_SIXTEEN(c) SYCLONE_SIXTEEN(d) SYCLONE_SIXTEEN(e)
    // clang-format on
    static_assert(Routine::count <= 0xf0);

}  // namespace syclone::cuda
