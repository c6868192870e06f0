#include "ops/ml/lookup.hpp"

#include <bit>
#include <cmath>
#include <map>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/ml/portable/lookup.hpp"

namespace syclone::ops {
namespace {

/// The key of every NaN. They are the bits of one, and so those of no number.
constexpr std::int64_t nan_key = -1;

struct LookUp final : ir::Op {
  LookUp(Tensor table, std::int64_t missing) : table(std::move(table)), missing(missing) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int64, operands[0].shape};
  }
  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const View wanted = dense_input(lowering, 0, DType::int64);
    View result = lowering.allocate_result();
    emit.launch([=, entries = emit.shared_constant(table), missing = missing](Binder& bind) {
      return portable::LookUp{
          bind.read(wanted).as<std::int64_t>(),  bind.read(entries).as<std::int64_t>(),
          bind.write(result).as<std::int64_t>(), missing,
          to_int32(entries.shape()[0]),          static_cast<std::uint32_t>(result.layout.size())};
    });
    return result;
  }

  Tensor table;
  std::int64_t missing;
};

/// These two give equal integers for equal elements.
std::int64_t key_at(const Tensor& keys, std::int64_t index) {
  const Source source{keys.data(), keys.dtype()};
  if (!is_float(keys.dtype())) return source.load<std::int64_t>(index);
  const auto value = source.load<double>(index);
  if (std::isnan(value) || value == 0) return value == 0 ? 0 : nan_key;
  return keys.dtype() == DType::float64 ? std::bit_cast<std::int64_t>(value)
                                        : std::bit_cast<std::int32_t>(static_cast<float>(value));
}

Value keys_of(Value x) {
  if (x.dtype() == DType::string) return reinterpret(x, DType::int64);
  if (!is_float(x.dtype())) return cast(x, DType::int64);
  const Value bits =
      cast(reinterpret(widen(x), x.dtype() == DType::float64 ? DType::int64 : DType::int32),
           DType::int64);
  return select(equal(x, x), select(equal(x, like(x, 0)), like(bits, 0), bits),
                like(bits, nan_key));
}

}  // namespace

Value find_among(Value x, Value keys) {
  require(x.dtype() == keys.dtype(), "its input is ", x.dtype(), ", but its keys are ",
          keys.dtype());
  const Tensor& given = keys.as<ir::Constant>()->tensor;
  std::map<std::int64_t, std::int64_t> positions;
  for (std::int64_t index = 0; index < given.size(); ++index)
    positions[key_at(given, index)] = index;
  const Tensor table = Tensor::empty(DType::int64, {std::ssize(positions), 2});
  for (auto* to = table.data<std::int64_t>(); const auto& [key, position] : positions) {
    *to++ = key;
    *to++ = position;
  }
  return ir::make<LookUp>({keys_of(x)}, table, given.size());
}

}  // namespace syclone::ops
