#include "ops/nn/sampling.hpp"

#include "backends/gpu/generation.hpp"
#include "backends/gpu/kernel_set.hpp"

namespace syclone::gpu {
namespace {

std::optional<Launch> choose_in_groups(const Target& /*target*/, const SamplingProblem& problem) {
  return Launch(ChooseToken{problem});
}

[[maybe_unused]] const bool has_token_choice =
    ops::tuned_token_choice.add(kernels, choose_in_groups);

}  // namespace
}  // namespace syclone::gpu
