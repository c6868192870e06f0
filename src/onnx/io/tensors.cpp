#include "onnx/io/tensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "onnx/io/external.hpp"

namespace syclone::interchange {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

struct Header {
  explicit Header(const onnx::TensorProto& proto)
      : dtype(dtype_from_onnx(proto.data_type())),
        shape(proto.dims().begin(), proto.dims().end()) {}

  void expect_bytes(std::size_t count) const {
    require(dtype != DType::string, "its strings are not in string_data");
    require(count == bytes(), "it holds ", count, " bytes: expected ", bytes(), " for ", dtype,
            shape);
  }
  [[nodiscard]] std::size_t bytes() const {
    return ceil_div<std::size_t>(element_count(shape) * bits_of(dtype), 8);
  }

  /// A tensor from `bytes()` bytes, which `read(char*)` provides. Packed values get a byte each.
  template <class Read>
  [[nodiscard]] Tensor fill(const Read& read) const {
    Tensor tensor = Tensor::empty(dtype, shape);
    read(tensor.data<char>());
    auto* quantized = tensor.data<std::uint8_t>();
    if (const int bits = bits_of(dtype); bits < 8) {
      for (std::int64_t index = tensor.size(); index-- > 0;) {
        quantized[index] = quantized[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
      }
    }
    if (dtype == DType::boolean)
      std::for_each_n(quantized, tensor.size(), [](auto& code) { code = code != 0; });
    return tensor;
  }

  /// A tensor from `bytes()` bytes, which it shares if they have the form of its elements.
  [[nodiscard]] Tensor adopt(const std::shared_ptr<void>& data) const {
    if (bits_of(dtype) >= 8 && dtype != DType::boolean && misalignment(data.get()) == 0)
      return {data, dtype, shape};
    return fill([&](char* to) { std::copy_n(static_cast<const char*>(data.get()), bytes(), to); });
  }

  DType dtype;
  Shape shape;
};

ir::StoredTensor read_external(const onnx::TensorProto& proto, const Header& header,
                               const Store& store) {
  const ExternalData data = describe_external(proto);
  const std::shared_ptr<MappedFile> file = store.open(data.location);
  header.expect_bytes(data.length.value_or(header.bytes()));
  require(data.offset <= file->size() && header.bytes() <= file->size() - data.offset,
          "its external data '", data.location.string(), "' is cut short: it has ", file->size(),
          " bytes, and ", header.bytes(), " are needed from offset ", data.offset);
  const ir::StoredTensor mapped(header.dtype, header.shape, file, [=, offset = data.offset] {
    return header.adopt(file->view(offset, header.bytes()));
  });
  return header.bytes() < large_tensor_bytes ? ir::StoredTensor(owned(mapped)) : mapped;
}

/// Narrow types, and the bits of small floats, are the low bytes of a wider field.
template <class Field>
Tensor read_field(const Field& field, const Header& header) {
  const std::size_t size = std::min<std::size_t>(size_of(header.dtype), sizeof(field[0]));
  require(field.size() * size == header.bytes(), "it holds ", field.size(), " values: expected ",
          header.bytes() / size, " for the shape ", header.shape);
  return header.fill([&](char* to) {
    for (int index = 0; index < field.size(); ++index)
      std::memcpy(to + index * size, &field[index], size);
  });
}

Tensor read_contained(const onnx::TensorProto& proto, const Header& header) {
  if (proto.has_raw_data()) {
    header.expect_bytes(proto.raw_data().size());
    return header.fill([&](char* to) { std::ranges::copy(proto.raw_data(), to); });
  }
  switch (header.dtype) {
    case DType::string:
      require(proto.string_data_size() == element_count(header.shape), "it holds ",
              proto.string_data_size(), " strings, which do not fit the shape ", header.shape);
      return Tensor::of_strings({proto.string_data().begin(), proto.string_data().end()},
                                header.shape);
    case DType::complex64:
    case DType::float32: return read_field(proto.float_data(), header);
    case DType::complex128:
    case DType::float64: return read_field(proto.double_data(), header);
    case DType::int64: return read_field(proto.int64_data(), header);
    case DType::uint32:
    case DType::uint64: return read_field(proto.uint64_data(), header);
    default: return read_field(proto.int32_data(), header);
  }
}

}  // namespace

ir::StoredTensor read_stored(const onnx::TensorProto& proto, const Store& store) {
  if (const auto held = store.find(proto)) return *held;
  const Header header(proto);
  return is_external(proto) ? read_external(proto, header, store)
                            : ir::StoredTensor(read_contained(proto, header));
}

Tensor owned(const ir::StoredTensor& stored) {
  Tensor elements = stored.get();
  if (!stored.file()) return elements;
  Tensor copy = Tensor::empty(elements.dtype(), elements.shape());
  std::copy_n(elements.data<char>(), elements.bytes(), copy.data<char>());
  return copy;
}

Tensor read_sparse_tensor(const onnx::SparseTensorProto& proto, const Store& store) {
  const Tensor values = read_tensor(proto.values(), store);
  const Tensor indices = read_tensor(proto.indices(), store);
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const bool is_flat = indices.shape() == Shape{values.size()};
  require(indices.dtype() == DType::int64 &&
              (is_flat || indices.shape() == Shape{values.size(), std::ssize(shape)}),
          "its indices do not fit its values");
  require(values.dtype() != DType::string, "a sparse tensor of strings is not supported");
  Tensor dense = Tensor::empty(values.dtype(), shape);
  std::fill_n(dense.data<char>(), dense.bytes(), 0);
  const Shape extents = is_flat ? Shape{dense.size()} : shape;
  const auto* index = indices.data<const std::int64_t>();
  const int size = size_of(values.dtype());
  for (std::int64_t item = 0; item < values.size(); ++item) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      require(0 <= *index && *index < extent, "its index ", *index, " is out of range");
      position = position * extent + *index++;
    }
    std::copy_n(values.data<char>() + item * size, size, dense.data<char>() + position * size);
  }
  return dense;
}

onnx::TensorProto without_data(const onnx::TensorProto& proto) {
  onnx::TensorProto bare;
  if (proto.has_name()) bare.set_name(proto.name());
  if (proto.has_doc_string()) bare.set_doc_string(proto.doc_string());
  *bare.mutable_metadata_props() = proto.metadata_props();
  return bare;
}

ir::StoredTensor adopt_tensor(const onnx::TensorProto& proto, const Tensor& raw_data) {
  const Header header(proto);
  header.expect_bytes(raw_data.bytes());
  const std::shared_ptr<void> bytes(std::make_shared<Tensor>(raw_data), raw_data.data());
  if (bits_of(header.dtype) >= 8) return ir::StoredTensor(header.adopt(bytes));
  return {header.dtype, header.shape, nullptr, [=] { return header.adopt(bytes); }};
}

}  // namespace syclone::interchange
