// The passes, and the order in which a session runs them.
#pragma once

#include <cstdint>
#include <functional>

#include "device/target.hpp"
#include "ir/graph.hpp"
#include "syclone/session.hpp"

namespace syclone::passes {

/// Computes a value that depends on constants alone.
using Evaluator = std::function<Tensor(ir::Value)>;

/// Replaces the fused ops that `target` has no kernel for with their definitions.
ir::Graph expand_fused_ops(const ir::Graph& graph, const Target& target, Precision precision);

/// Computes small constant values, which later passes can then read. Large ones are computed on
/// the device, once, like all that depends on weights alone.
ir::Graph fold_constants(const ir::Graph& graph, const Evaluator& evaluate);

/// Computes an element-wise op once where a model repeats it, as each layer does with its mask.
ir::Graph merge_repeated_functions(const ir::Graph& graph);

/// Drops reshapes that undo each other, makes views of ops that need not copy, and applies
/// functions before a value is expanded.
ir::Graph simplify_views(const ir::Graph& graph);

/// Finds GELU, layer norm and RMS norm where a model decomposes them.
ir::Graph recognise_functions(const ir::Graph& graph, const Target& target);

/// Makes the group and instance norms of convolutional networks channels-last, if `target` has a
/// kernel for that.
ir::Graph recognise_group_norms(const ir::Graph& graph, const Target& target);

/// Computes `x - mean(x)` so that equal elements give zero, and close ones keep their digits.
ir::Graph refine_centring(const ir::Graph& graph);

/// Moves scalar factors from a product's operands into its epilogue.
ir::Graph fold_factor_scales(const ir::Graph& graph);

/// Finds attention, if `target` has a kernel for it.
ir::Graph recognise_attention(const ir::Graph& graph, const Target& target, Precision precision);

/// Moves transposes towards the outputs until they cancel. Convolution and pooling are defined
/// channels-last between two transposes, so this makes whole networks channels-last.
ir::Graph sink_transposes(const ir::Graph& graph);

/// Gives a convolution with few outputs one for each tap along its lines, and adds those up. The
/// register tiles of products are far wider than an image has colours.
ir::Graph spread_few_outputs(const ir::Graph& graph);

/// Folds scales (and so batch norm), biases, residuals and activations into products.
ir::Graph fuse_epilogues(const ir::Graph& graph, const Target& target);

/// Takes the maxima of windows before the rising functions that lead to them, such as quantising,
/// which then have fewer elements.
ir::Graph pool_first(const ir::Graph& graph);

/// Makes projections of the products with weights that are dequantised in blocks, so that those
/// stay packed.
ir::Graph recognise_block_products(const ir::Graph& graph);

/// Folds RMS norms, gates, biases and residuals into projections, where `target` has kernels for
/// that.
ir::Graph fuse_projections(const ir::Graph& graph, const Target& target, Precision precision);

/// Computes the powers and sums of a 16-bit model in float32, and what follows from them up to the
/// next product, cast or output.
ir::Graph widen_statistics(const ir::Graph& graph);

/// Turns connected element-wise ops into one kernel each.
ir::Graph fuse_chains(const ir::Graph& graph);

/// The last position along the second axis of `value`, which has three. Whatever serves only the
/// earlier positions is left out. `kept` are the other values that are needed.
ir::Value last_position(ir::Value value, const ir::Values& kept);

/// Moves each node from `first` on up to where its operands are ready.
ir::Graph hoist(const ir::Graph& graph, ir::NodeId first);

/// The passes that find fused ops where a model writes them out, for any device.
ir::Graph recognise_layers(const ir::Graph& model, const Evaluator& evaluate);

/// The passes whose results have gradient rules, and suit any device. After them the backward pass
/// is channels-last too, and has fused ops where the forward one has.
ir::Graph prepare_to_differentiate(const ir::Graph& model, const Evaluator& evaluate);

/// Where in `optimize` a back end's own pass runs: right before or after `fuse_epilogues`.
enum class Slot : std::uint8_t { before_epilogues, after_epilogues };

using Pass = ir::Graph (*)(const ir::Graph& graph, Precision precision);

/// Runs `pass` for `set` and for the sets that fall back on it, whose own passes come first. The
/// order of one set's passes in one slot is unspecified. Returns true, as `Hook::add` does.
bool add_pass(const KernelSet& set, Slot slot, Pass pass);

/// All the passes that a session runs before it plans.
ir::Graph optimize(const ir::Graph& model, const Target& target, Precision precision,
                   const Evaluator& evaluate);

}  // namespace syclone::passes
