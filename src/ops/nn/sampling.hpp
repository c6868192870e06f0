// Choosing each sequence's next token on the device.
#pragma once

#include "device/kernel_hook.hpp"
#include "ir/graph.hpp"
#include "ops/kernels/sampling.hpp"

namespace syclone::ops {

/// See `SamplingProblem`. The last two are inputs of the graph, which the op writes to.
struct SamplingOperands {
  ir::Value logits;
  ir::Value settings;  ///< The bytes of `SamplingSettings`.
  ir::Value length;
  ir::Value marks;
  ir::Value next;
};

/// Gives the history, of which it writes one row. So each run should be given the same tensor for
/// it.
ir::Value choose_tokens(const SamplingOperands& operands);

extern KernelHook<SamplingProblem> tuned_token_choice;

}  // namespace syclone::ops
