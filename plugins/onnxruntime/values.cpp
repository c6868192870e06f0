#include "values.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <syclone/error.hpp>

namespace syclone::ort {
namespace {

constexpr int byte_bits = 8;

}  // namespace

DType dtype_of(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    throw ModelError("strings are left to the host");
  for (const DTypeTraits& traits : dtype_table) {
    if (static_cast<int>(traits.type) == static_cast<int>(type)) return traits.type;
  }
  throw ModelError("ONNX's type " + std::to_string(type) + " is not supported");
}

bool is_packed(DType type) { return bits_of(type) < byte_bits; }

Tensor view_tensor(Ort::ConstValue value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const DType type = dtype_of(info.GetElementType());
  if (info.GetElementCount() == 0) return Tensor::empty(type, info.GetShape());
  const auto* data = static_cast<const std::uint8_t*>(value.GetTensorRawData());
  if (!is_packed(type))
    return Tensor::borrow(const_cast<std::uint8_t*>(data), type, info.GetShape());

  Tensor codes = Tensor::empty(type, info.GetShape());
  const int bits = bits_of(type);
  const std::int64_t size = codes.size();
  for (std::int64_t index = 0; index < size; ++index)
    codes.data<std::uint8_t>()[index] =
        data[index * bits / byte_bits] >> index * bits % byte_bits & ((1 << bits) - 1);
  return codes;
}

Datum view_datum(Ort::ConstValue value) {
  if (value == nullptr || !value.HasValue()) return {};
  if (value.IsTensor()) return view_tensor(value);
  Sequence items;
  const Ort::AllocatorWithDefaultOptions allocator;
  // ONNX Runtime gives only copies of a sequence's items.
  for (int index = 0; index < static_cast<int>(value.GetCount()); ++index)
    items.push_back(copy_to(view_tensor(value.GetValue(index, allocator).GetConst()), {}));
  return items;
}

void pack(const Tensor& tensor, void* to) {
  auto* const bytes = static_cast<std::uint8_t*>(to);
  const int bits = bits_of(tensor.dtype());
  const std::int64_t size = tensor.size();
  std::fill_n(bytes, (size * bits + byte_bits - 1) / byte_bits, 0);
  for (std::int64_t index = 0; index < size; ++index) {
    bytes[index * bits / byte_bits] |= (tensor.data<std::uint8_t>()[index] & ((1 << bits) - 1))
                                       << index * bits % byte_bits;
  }
}

}  // namespace syclone::ort
