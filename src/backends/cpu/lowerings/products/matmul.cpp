// Matrix products on the CPU.
#include "ops/linalg/matmul.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/products/gemm.hpp"
#include "backends/cpu/products/strided.hpp"
#include "device/lowerings.hpp"
#include "ops/linalg/integer_product.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/linalg/pruned.hpp"
#include "ops/linalg/strided.hpp"

namespace syclone::cpu {
namespace {

/// The sparse kernel is vectorised along the columns, so it keeps up however many there are.
double sparse_break_even(bool rounds_factors, std::int64_t /*columns*/) {
  return rounds_factors ? 0.08 : 0.16;
}

View lower_matmul(const ops::MatMul& op, Lowering& lowering) {
  if (const auto c = ops::multiply_pruned(lowering, op.epilogue, sparse_break_even)) return *c;
  if (const auto c = ops::multiply_strided(lowering, op.epilogue)) return *c;
  if (const auto c = ops::multiply_transposed(lowering, op.epilogue)) return *c;
  return ops::multiply_by_gemm(lowering, op.epilogue);
}

View lower_integer_product(const ops::IntegerProduct& op, Lowering& lowering) {
  return lower_op(*op.product, lowering);
}

bool launch_strided_blocks(Emitter& emit, const ops::PendingStrided& product) {
  if (product.depth == 0) return false;
  product.launch(emit, [threads = emit.target().compute_units]<class T>(
                           const StridedProblem<T>& p) { return StridedProduct<T>(p, threads); });
  return true;
}

/// The kernel reads and writes float32 alone.
std::optional<View> launch_outer_blocks(Emitter& emit, const ops::OuterFactors& factors,
                                        DType /*factor_type*/, DType /*storage*/) {
  const ops::PendingOuter outer{factors, ops::with_contiguous_rows(emit, factors.a, DType::float32),
                                ops::with_contiguous_rows(emit, factors.b, DType::float32)};
  const auto make = [threads = emit.target().compute_units](const OuterProblem& p) {
    return Outer(p, threads);
  };
  return outer.launch(emit, make(outer.outline()).problem.split_rows, DType::float32, make);
}

[[maybe_unused]] const bool has_matrix_products =
    add_lowering(kernels, lower_matmul) && add_lowering(kernels, lower_integer_product) &&
    ops::tuned_strided.add(kernels, launch_strided_blocks) &&
    ops::tuned_outer.add(kernels, launch_outer_blocks);

}  // namespace
}  // namespace syclone::cpu
