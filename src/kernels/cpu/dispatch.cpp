// Which instruction set the CPU kernels use.
#include <hwy/targets.h>

#include "core/error.hpp"
#include "kernels/cpu/kernels.hpp"

namespace syclone::cpu {

std::string select_instruction_set(const std::string& name) {
  require(name.empty() || name == "avx512" || name == "avx2" || name == "baseline",
          "unknown instruction set '", name, "': expected avx512, avx2 or baseline");
  // Highway gives better targets lower bits.
  const std::int64_t baseline = HWY_STATIC_TARGET;
  const std::int64_t best = name == "baseline" ? baseline : name == "avx2" ? HWY_AVX2 : 1;
  hwy::DisableTargets(std::min(best, baseline) - 1);
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  const std::int64_t chosen = usable & -usable;
  return chosen == HWY_AVX3 ? "AVX-512" : hwy::TargetName(chosen);
}

}  // namespace syclone::cpu
