// Attention as PyTorch defines it: a query that may see no key gives zeros, and other NaNs stay.
#include <limits>

#include "ir/registry.hpp"
#include "ops/attention/attention.hpp"

namespace syclone::ops {
namespace {

/// Inputs: the queries, the transposed keys, the values, and a mask of truths or a bias.
ir::Value define_masked_attention(const ir::Call& call) {
  const bool is_mask = call[3].dtype() == DType::boolean;
  require(call[0].rank() >= 2 && call[1].rank() >= 2 && call[2].rank() >= 2,
          "expected matrices, but got the shapes ", call[0].shape(), ", ", call[1].shape(), " and ",
          call[2].shape());
  const Scoring scoring{.scale = call.get("scale", 1.0F),
                        .filler = -std::numeric_limits<float>::infinity(),
                        .zeroes = Scoring::Zeroes::masked_rows};
  return ir::make<Attention>({call[0], call[1], call[2], call[3]}, scoring, !is_mask, is_mask);
}

[[maybe_unused]] const bool has_masked_attention_operators =
    ir::register_operators({{"syclone.MaskedAttention", define_masked_attention}});

}  // namespace
}  // namespace syclone::ops
