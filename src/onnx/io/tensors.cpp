#include "onnx/io/tensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "onnx/io/external.hpp"

namespace syclone::interchange {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

struct Header {
  explicit Header(const onnx::TensorProto& proto)
      : dtype(dtype_from_onnx(proto.data_type())),
        shape(proto.dims().begin(), proto.dims().end()) {}

  void expect_bytes(std::size_t count) const {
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

  DType dtype;
  Shape shape;
};

Tensor read_external(const onnx::TensorProto& proto, const Header& header, const Folder& folder) {
  const ExternalData data = describe_external(proto);
  require(folder.has_value(), "its data is in the file '", data.location.string(),
          "', so the model must be opened by its path");
  const fs::path path = folder->parent_path() / data.location;
  if (data.length) header.expect_bytes(*data.length);
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(!error, "cannot read its external data '", path.string(), "': ", error.message());
  require(data.offset <= size && header.bytes() <= size - data.offset, "its external data '",
          path.string(), "' is cut short: it has ", size, " bytes, and ", header.bytes(),
          " are needed from offset ", data.offset);

  const fs::path target = fs::canonical(path, error);
  require(belongs_to(*folder, path, target), "its external data '", path.string(),
          "' is a link: expected a file in the model's folder");

  return header.fill([&](char* to) {
    std::ifstream file(target, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(data.offset));
    file.read(to, static_cast<std::streamsize>(header.bytes()));
    require(file.good(), "cannot read its external data '", path.string(), "'");
  });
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

}  // namespace

Tensor read_tensor(const onnx::TensorProto& proto, const Folder& folder) {
  const Header header(proto);
  if (is_external(proto)) return read_external(proto, header, folder);
  if (proto.has_raw_data()) {
    header.expect_bytes(proto.raw_data().size());
    return header.fill([&](char* to) { std::ranges::copy(proto.raw_data(), to); });
  }
  switch (header.dtype) {
    case DType::float32: return read_field(proto.float_data(), header);
    case DType::float64: return read_field(proto.double_data(), header);
    case DType::int64: return read_field(proto.int64_data(), header);
    case DType::uint32:
    case DType::uint64: return read_field(proto.uint64_data(), header);
    default: return read_field(proto.int32_data(), header);
  }
}

Tensor read_sparse_tensor(const onnx::SparseTensorProto& proto, const Folder& folder) {
  const Tensor values = read_tensor(proto.values(), folder);
  const Tensor indices = read_tensor(proto.indices(), folder);
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const bool is_flat = indices.shape() == Shape{values.size()};
  require(indices.dtype() == DType::int64 &&
              (is_flat || indices.shape() == Shape{values.size(), std::ssize(shape)}),
          "its indices do not fit its values");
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

Tensor adopt_tensor(const onnx::TensorProto& proto, const Tensor& raw_data, const Folder& folder) {
  if (is_external(proto)) return read_tensor(proto, folder);
  const Header header(proto);
  header.expect_bytes(raw_data.bytes());
  if (bits_of(header.dtype) < 8 || header.dtype == DType::boolean)
    return header.fill([&](char* to) { std::copy_n(raw_data.data<char>(), raw_data.bytes(), to); });
  return {{std::make_shared<Tensor>(raw_data), raw_data.data()}, header.dtype, header.shape};
}

}  // namespace syclone::interchange
