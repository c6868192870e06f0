// Which instruction set the CPU kernels use.
#include <hwy/targets.h>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#include "backends/cpu/products/gemm.hpp"
#include "core/error.hpp"

namespace syclone::cpu {
namespace {

struct DotProducts {
  bool of_int8 = false;
  bool of_bfloat16 = false;
  bool saturating = false;
};

DotProducts dot_products;

DotProducts detect_dot_products([[maybe_unused]] std::int64_t target) {
#if HWY_ARCH_X86
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
  } first, second;
  __get_cpuid_count(7, 0, &first.a, &first.b, &first.c, &first.d);
  if (first.a >= 1) __get_cpuid_count(7, 1, &second.a, &second.b, &second.c, &second.d);
  if (target == HWY_AVX3)
    return {(first.c & bit_AVX512VNNI) != 0, (second.a & bit_AVX512BF16) != 0, true};
  return {target == HWY_AVX2 && (second.a & bit_AVXVNNI) != 0, false, target == HWY_AVX2};
#elif HWY_ARCH_ARM_A64
  constexpr unsigned long has_bfloat16 = 1 << 14;  // Older headers lack HWCAP2_BF16.
  return {(getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, (getauxval(AT_HWCAP2) & has_bfloat16) != 0};
#else
  return {};
#endif
}

std::int64_t choose_target([[maybe_unused]] const std::string& limit) {
  constexpr std::int64_t baseline = HWY_STATIC_TARGET;
#if HWY_TARGETS == HWY_STATIC_TARGET
  return baseline;
#else
  // Highway gives better targets lower bits.
  const std::int64_t best = limit == "baseline" ? baseline : limit == "avx2" ? HWY_AVX2 : 1;
  hwy::DisableTargets(std::min(best, baseline) - 1);
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  hwy::GetChosenTarget().Update(usable);  // That call has chosen among all, whatever is disabled.
  return usable & -usable;
#endif
}

}  // namespace

bool can_multiply(Words words) {
  if (words == Words::int8_quads) return dot_products.of_int8;
  if (words == Words::checked_quads) return dot_products.saturating;
  return words != Words::bfloat16_pairs || dot_products.of_bfloat16;
}

DType quad_code_type() { return HWY_ARCH_X86 ? DType::uint8 : DType::int8; }

std::string select_instruction_set(const std::string& name) {
  require(name.empty() || name == "avx512" || name == "avx2" || name == "baseline",
          "unknown instruction set '", name, "': expected avx512, avx2 or baseline");
  const std::int64_t chosen = choose_target(name);
  dot_products = name == "baseline" ? DotProducts{} : detect_dot_products(chosen);
  return chosen == HWY_AVX3 ? "AVX-512" : hwy::TargetName(chosen);
}

}  // namespace syclone::cpu
