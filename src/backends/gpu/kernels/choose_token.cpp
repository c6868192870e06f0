// Sampling a token from each row of logits.
#include "backends/gpu/generation.hpp"
#include "backends/gpu/kernels/team.hpp"

namespace syclone::gpu {

void run(const ChooseToken& kernel, const WorkItem& item) {
  const Team team = Team::whole_group(item);
  TokenChoice(kernel.problem, static_cast<int>(item.group()), team).run();
}

namespace {
[[maybe_unused]] const bool has_choose_token = register_kernels(KernelList<ChooseToken>{});
}

}  // namespace syclone::gpu
