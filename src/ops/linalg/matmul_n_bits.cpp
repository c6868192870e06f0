// MatMulNBits: a product with weights of 2, 4 or 8 bits, scaled block by block.
#include <bit>

#include "backends/cpu/products/nibbles.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "backends/cpu/lowerings/products/launcher.hpp"

namespace syclone::ops {
namespace {

using cpu::NibbleProblem;

/// Splits each byte along the last axis into its fields of `bits` bits, the low ones first.
Value split_bytes(Value bytes, std::int64_t bits) {
  const Value shifts =
      cast(iota(bytes.graph().integers({8 / bits})) * static_cast<double>(bits), DType::uint8);
  const Value fields = apply(Fn::bit_and, {apply(Fn::shift_right, {unsqueeze(bytes, {-1}), shifts}),
                                           like(bytes, (1 << bits) - 1)});
  return merge(fields, bytes.rank() - 1, bytes.rank() + 1);
}

/// Operands: the left factor, the bytes as [n, byte], and the scales and, unless they are all in
/// the middle of the range, the zero points as float32 [n, block].
struct BlockProduct final : ir::FusedOp {
  BlockProduct(std::int64_t bits, std::int64_t block, std::int64_t k)
      : bits(bits), block(block), k(k) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& a = operands[0];
    const ir::Dims blocks{operands[1].shape[0], ceil_div(k, block)};
    require(a.rank() > 0 && !differ(a.shape.back(), k), "K is ", k, ", but the input's shape is ",
            a.shape);
    require(!differ(operands[1].shape[1] * 8, blocks[1] * block * bits), "the weights have ",
            operands[1].shape[1], " bytes in a row: expected ",
            blocks[1].value() * block * bits / 8);
    for (std::size_t index = 2; index < operands.size(); ++index) {
      require(!differ(operands[index].shape[1], blocks[1]), "expected ", blocks,
              " scales and zero points, but got ", operands[index].shape);
    }
    ir::Type type{a.dtype, a.shape};
    type.shape.back() = blocks[0];
    return type;
  }

  [[nodiscard]] bool has_kernel(const ir::Fit& fit) const override {
    return fit.target.kernels == KernelFamily::cpu && computes_in_float(fit.dtype) && bits == 4 &&
           k > 0 && k % block == 0 && std::has_single_bit(static_cast<std::uint64_t>(block)) &&
           16 <= block && block <= NibbleProblem::max_block;
  }

  [[nodiscard]] Value expand(std::span<const Value> operands) const override {
    const Value codes =
        as_float(split_axis(split_bytes(operands[1], bits), 1, {ceil_div(k, block), block}));
    const Value zero =
        operands.size() > 3 ? unsqueeze(operands[3], {2}) : like(codes, 1 << (bits - 1));
    const Value weights = merge((codes - zero) * unsqueeze(operands[2], {2}), 1, 3);
    return matmul(operands[0],
                  transpose(cast(narrow(weights, 1, 0, k), operands[0].dtype()), {1, 0}));
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View a = dense_input(lowering, 0, DType::float32);
    std::vector<View> packed;
    for (std::size_t operand = 1; operand < lowering.operands().size(); ++operand) {
      const auto as_words = [](const View& dense) -> View {
        const std::int64_t ratio = sizeof(float) / size_of(dense.dtype);
        const Extents shape{dense.shape()[0], dense.shape()[1] / ratio};
        return {dense.buffer,
                DType::float32,
                {shape, dense_strides(shape), dense.layout.offset / ratio}};
      };
      packed.push_back(lowering.prepared(
          operand, "words in panels",
          [&](Emitter& target, const View& view) {
            return cpu::pack(target, as_words(make_dense(target, view, view.dtype)), 0,
                        cpu::Words::floats);
          },
          [=](Emitter& target, const View& panels, const View& to) {
            const View dense = target.allocate(to.dtype, to.shape());
            cpu::unpack(target, panels, as_words(dense), 0, cpu::Words::floats);
            copy(target, dense, to);
          }));
    }
    View result = lowering.allocate_result();
    const NibbleProblem outline{.m = static_cast<std::int32_t>(a.layout.size() / k),
                                .n = static_cast<std::int32_t>(result.shape().back()),
                                .k = static_cast<std::int32_t>(k),
                                .block = static_cast<std::int32_t>(block)};
    emit.launch(
        [=, threads = emit.target().compute_units](Binder& bind) {
          NibbleProblem problem = outline;
          problem.a = bind.read(a).as<float>();
          problem.codes = bind.read(packed[0]).as<std::uint32_t>();
          problem.scales = bind.read(packed[1]).as<float>();
          if (packed.size() > 2) problem.zeros = bind.read(packed[2]).as<float>();
          problem.c = bind.write(result).as<float>();
          return cpu::NibbleProduct(problem, threads);
        },
        {2.0 * outline.m * outline.n * outline.k});
    return result;
  }

  std::int64_t bits;
  std::int64_t block;
  std::int64_t k;
};

Value define_matmul_n_bits(const Call& call) {
  require(!call[4], "group indices are not supported");
  require(!call.flag("weight_prepacked"), "the attribute 'weight_prepacked' is not supported");
  call.ignore("accuracy_level");
  const auto size = [&](const char* name) {
    const auto value = call.get<std::int64_t>(name);
    require(0 < value && value <= max_elements, name, " is ", value,
            ": expected a positive number");
    return value;
  };
  const std::int64_t bits = call.integer("bits", 4);
  require(call[1].dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "expected uint8 with fields of 2, 4 or 8 bits");
  const auto rows = [&](std::size_t index) { return reshape_to(call[index], {size("N"), -1}); };
  std::vector<Value> operands{call[0], rows(1), as_float(rows(2))};
  if (call[3]) {
    require(is_float(call[3].dtype()) || call[3].dtype() == DType::uint8, "the zero points are ",
            call[3].dtype(), ": expected uint8 or floats");
    operands.push_back(as_float(is_float(call[3].dtype()) ? rows(3)
                                                          : narrow(split_bytes(rows(3), bits), 1, 0,
                                                                   extent(operands[2], 1))));
  }
  const Value y = ir::make<BlockProduct>(operands, bits, size("block_size"), size("K"));
  return call[5] ? y + call[5] : y;
}

[[maybe_unused]] const bool has_matmul_n_bits_operators =
    ir::register_operators({{"com.microsoft.MatMulNBits", define_matmul_n_bits, MaxInputs{6}}});

}  // namespace
}  // namespace syclone::ops
