// MatMulNBits with weights of four bits, which the kernel unpacks as it goes.
#include <bit>
#include <vector>

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "backends/cpu/products/nibbles.hpp"
#include "device/lowerings.hpp"
#include "ops/composite.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::cpu {
namespace {

bool suits_nibble_product(const ops::Composite& op, const Fit& fit) {
  const std::int64_t block = op.integer("block_size");
  return ops::computes_in_float(fit.dtype) && op.integer("bits") == 4 &&
         op.integer("K") % block == 0 && std::has_single_bit(static_cast<std::uint64_t>(block)) &&
         16 <= block && block <= NibbleProblem::max_block;
}

/// A dense matrix's bytes as floats, which packing moves without looking at them.
View as_words(const View& dense) {
  const std::int64_t ratio = sizeof(float) / size_of(dense.dtype);
  const Extents shape{dense.shape()[0], dense.shape()[1] / ratio};
  return {dense.buffer, DType::float32, {shape, dense_strides(shape), dense.layout.offset / ratio}};
}

View pack_words(Emitter& emit, const View& view) {
  return pack(emit, as_words(ops::make_dense(emit, view, view.dtype)), 0, Words::floats);
}

void unpack_words(Emitter& emit, const View& panels, const View& to) {
  const View dense = emit.allocate(to.dtype, to.shape());
  unpack(emit, panels, as_words(dense), 0, Words::floats);
  ops::copy(emit, dense, to);
}

View lower_nibble_product(const ops::Composite& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View a = ops::dense_input(lowering, 0, DType::float32);
  std::vector<View> packed;  // The weights, the scales and any zero points.
  for (std::size_t operand = 1; operand < lowering.operands().size(); ++operand)
    packed.push_back(lowering.prepared(operand, "words in panels", pack_words, unpack_words));
  View result = lowering.allocate_result();
  const NibbleProblem outline{.m = to_int32(a.layout.size() / op.integer("K")),
                              .n = to_int32(result.shape().back()),
                              .k = to_int32(op.integer("K")),
                              .block = to_int32(op.integer("block_size"))};
  emit.launch(
      [=, threads = emit.target().compute_units](Binder& bind) {
        NibbleProblem problem = outline;
        problem.a = bind.read(a).as<float>();
        problem.quantized = bind.read(packed[0]).as<std::uint32_t>();
        problem.scales = bind.read(packed[1]).as<float>();
        if (packed.size() > 2) problem.zeros = bind.read(packed[2]).as<float>();
        problem.c = bind.write(result).as<float>();
        return NibbleProduct(problem, threads);
      },
      {2.0 * outline.m * outline.n * outline.k});
  return result;
}

[[maybe_unused]] const bool has_nibble_product =
    add_lowering(kernels, lower_nibble_product, suits_nibble_product, "MatMulNBits");

}  // namespace
}  // namespace syclone::cpu
