#include "ops/reduce/dots.hpp"

#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/sparse/portable/solvers.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops {
namespace {

/// Parts are many enough to fill the device, and short enough to keep rounding errors small.
std::int64_t choose_part_length(const Target& target, std::int64_t rows, std::int64_t length) {
  constexpr std::int64_t parts_per_unit = 128;
  constexpr std::int64_t unit = 1024;
  const std::int64_t share = rows * length / (parts_per_unit * target.compute_units);
  return std::clamp(round_up(share, unit), unit, 16 * unit);
}

/// Operands: a matrix and a vector.
struct MatVec final : ir::Op {
  explicit MatVec(bool is_wide) : is_wide(is_wide) {}

  [[nodiscard]] bool needs_float64() const override { return is_wide; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& a = operands[0];
    const ir::Type& x = operands[1];
    require(a.dtype == x.dtype && a.dtype == wide_type(a.dtype) && a.rank() == 2 &&
                !differ(a.shape[1], x.shape[0]),
            "cannot multiply ", a.dtype, a.shape, " by ", x.dtype, x.shape);
    return {a.dtype, {a.shape[0]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View a = dense_input(lowering, 0, type);
    const View x = dense_input(lowering, 1, type);
    View result = emit.allocate(type, lowering.shape());
    DotsLauncher(emit, a.shape()[0], a.shape()[1], is_wide ? DType::float64 : type)
        .launch(emit, a, x, result);
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {unsqueeze(p.seed(), {1}) * p.operand(1),
            ir::make<MatVec>({swap_last(p.operand(0)), p.seed()}, is_wide)};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const DType type = is_wide ? DType::float64 : result.dtype();
    return cast(matmul(cast(result.input(0), type), cast(result.input(1), type)), result.dtype());
  }

  bool is_wide;
};

Value define_mat_vec(const Call& call) {
  const bool is_wide = choice(call, "arithmetic", {"storage", "float64"}) == "float64";
  const Value x = input_of_rank(call, 1, 1);
  require(!as_sparse(x), "the vector must be dense");
  if (const auto a = as_matrix(call[0]))
    return squeeze(multiply(*a, unsqueeze(x, {1}), is_wide), {1});
  if (call[0].rank() != 1) return ir::make<MatVec>({call[0], x}, is_wide);
  return squeeze(ir::make<MatVec>({unsqueeze(call[0], {0}), x}, is_wide), {0});
}

[[maybe_unused]] const bool has_dots_operators =
    ir::register_operators({{"syclone.MatVec", define_mat_vec}});

}  // namespace

DotsLauncher::DotsLauncher(Emitter& emit, std::int64_t rows, std::int64_t length, DType arithmetic)
    : target_(emit.target()), arithmetic_(arithmetic) {
  constexpr std::int64_t short_row = 2048;
  while (length > short_row) {
    const std::int64_t part_length = choose_part_length(target_, rows, length);
    if (length <= part_length) break;
    length = ceil_div(length, part_length);
    stages_.push_back({part_length, emit.allocate(arithmetic, {rows, length})});
  }
}

void DotsLauncher::launch_parts(Launcher& launcher, const View& matrix,
                                const std::optional<View>& vector, const View& sums,
                                std::int64_t part_length) const {
  const std::int32_t rows = to_int32(matrix.shape()[0]);
  const std::int32_t length = to_int32(matrix.shape()[1]);
  const std::int32_t parts = std::max(to_int32(ceil_div<std::int64_t>(length, part_length)), 1);
  const auto launch = [&]<class Arithmetic, class Storage>(Arithmetic, Storage) {
    const auto make = [=, target = target_](Binder& bind) {
      const DotsProblem<Arithmetic, Storage> p{
          {bind.read(matrix).as<Storage>()},
          {vector ? bind.read(*vector).as<Storage>() : nullptr},
          bind.write(sums),
          matrix.layout.strides[0],
          rows,
          length,
          parts,
          to_int32(part_length)};
      if (auto tuned = tuned_dots<Arithmetic, Storage>(target, p)) return *std::move(tuned);
      return Launch(
          portable::Dots<Arithmetic, Storage>{p, static_cast<std::uint32_t>(rows * parts)});
    };
    launcher.launch(make, {2.0 * rows * length});
  };
  if (arithmetic_ != matrix.dtype) return launch(double{}, float{});
  visit_wide(matrix.dtype, [&]<class T>(T) { launch(T{}, T{}); });
}

void DotsLauncher::launch(Launcher& launcher, const View& matrix, const std::optional<View>& vector,
                          const View& result) const {
  View terms = matrix;
  std::optional factors = vector;
  for (const auto& [part_length, buffer] : stages_) {
    const View sums = buffer.with(buffer.layout.sliced(0, 0, matrix.shape()[0]));
    launch_parts(launcher, terms, factors, sums, part_length);
    terms = sums;
    factors.reset();
  }
  launch_parts(launcher, terms, factors, result, std::max<std::int64_t>(terms.shape()[1], 1));
}

}  // namespace syclone::ops
