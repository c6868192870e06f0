// Casts from and to strings.
#include "ops/text/convert.hpp"

#include <absl/strings/numbers.h>

#include <cmath>

#include "core/dtype.hpp"
#include "core/scalar.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

std::string write_number(Source from, std::int64_t index) {
  if (from.type == DType::uint64) return text(from.load<std::uint64_t>(index));
  if (!is_float(from.type)) return text(from.load<std::int64_t>(index));
  const auto number = from.load<double>(index);
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-INF" : "INF";
  return significant(number, 8);
}

void read_number(const std::string& digits, Sink to, std::int64_t index) {
  // A double lacks digits for large integers.
  if (std::int64_t whole = 0; !is_float(to.type) && absl::SimpleAtoi(digits, &whole))
    return to.store(index, whole);
  if (std::uint64_t whole = 0; to.type == DType::uint64 && absl::SimpleAtoi(digits, &whole))
    return to.store(index, whole);
  double number = 0;
  require(absl::SimpleAtod(digits, &number) && (is_float(to.type) || std::abs(number) < 0x1p63),
          "the string '", digits, "' is no ", to.type);
  to.store(index, number);
}

bool has_strings(std::span<const DType> inputs) {
  return std::ranges::count(inputs, DType::string) != 0;
}

bool casts_strings(const ir::Attributes& attributes, std::span<const DType> inputs) {
  const auto to = attributes.find("to");
  const auto* code = to == attributes.end() ? nullptr : std::get_if<std::int64_t>(&to->second);
  return has_strings(inputs) != (code != nullptr && *code == static_cast<int>(DType::string));
}

ir::HostFunction prepare_cast(const Call& call) {
  return [to = call.get<std::int64_t>("to")](std::span<const Tensor> inputs) {
    return std::vector{convert_on_host(inputs[0], dtype_from_onnx(to))};
  };
}

ir::HostFunction prepare_cast_like(const Call& /*call*/) {
  return [](std::span<const Tensor> inputs) {
    return std::vector{convert_on_host(inputs[0], inputs[1].dtype())};
  };
}

[[maybe_unused]] const bool has_string_casts = ir::register_host_operators({
    {"Cast", prepare_cast, casts_strings},
    {"CastLike", prepare_cast_like,
     [](const ir::Attributes&, std::span<const DType> inputs) { return has_strings(inputs); }},
});

}  // namespace

Tensor convert_on_host(const Tensor& tensor, DType type) {
  if (tensor.dtype() == type) return tensor;
  const auto is_plain = [](DType each) { return !is_coded(each) && !is_complex(each); };
  require(is_plain(tensor.dtype()) && is_plain(type), "cannot cast ", tensor.dtype(), " to ", type);
  const Source from{tensor.data(), tensor.dtype()};
  const std::int64_t size = tensor.size();
  if (type == DType::string) {
    std::vector<std::string> texts;
    for (std::int64_t index = 0; index < size; ++index) texts.push_back(write_number(from, index));
    return Tensor::of_strings(std::move(texts), tensor.shape());
  }
  Tensor result = Tensor::empty(type, tensor.shape());
  const Sink to{result.data(), type};
  for (std::int64_t index = 0; index < size; ++index) {
    if (from.type == DType::string) {
      read_number(tensor.strings()[index], to, index);
    } else {
      to.store(index, from.load<double>(index));
    }
  }
  return result;
}

}  // namespace syclone::ops
