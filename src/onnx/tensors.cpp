#include "onnx/tensors.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"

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
  [[nodiscard]] std::size_t bytes() const { return byte_count(dtype, shape); }

  DType dtype;
  Shape shape;
};

struct ExternalData {
  fs::path location;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
};

ExternalData describe_external(const onnx::TensorProto& proto) {
  ExternalData data;
  for (const auto& entry : proto.external_data()) {
    const auto number = [&] {
      const std::string& digits = entry.value();
      std::uint64_t value = 0;
      const auto [end, error] =
          std::from_chars(digits.data(), digits.data() + digits.size(), value);
      require(error == std::errc() && end == digits.data() + digits.size(),
              "its external data has the ", entry.key(), " '", digits, "': expected a number");
      return value;
    };
    if (entry.key() == "location") data.location = fs::path(entry.value()).lexically_normal();
    if (entry.key() == "offset") data.offset = number();
    if (entry.key() == "length") data.length = number();
  }
  require(!data.location.empty() && data.location.is_relative() && *data.location.begin() != "..",
          "its external data is at '", data.location.string(),
          "': expected a file in the model's folder");
  return data;
}

Tensor read_external(const onnx::TensorProto& proto, const Header& header, const Folder& folder) {
  const ExternalData data = describe_external(proto);
  require(folder.has_value(), "its data is in the file '", data.location.string(),
          "', so the model must be opened by its path");
  const fs::path path = folder.value_or("") / data.location;
  if (data.length) header.expect_bytes(*data.length);
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(!error, "cannot read its external data '", path.string(), "': ", error.message());
  require(data.offset <= size && header.bytes() <= size - data.offset, "its external data '",
          path.string(), "' is cut short: it has ", size, " bytes, and ", header.bytes(),
          " are needed from offset ", data.offset);

  Tensor tensor = Tensor::empty(header.dtype, header.shape);
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(data.offset));
  file.read(tensor.data<char>(), static_cast<std::streamsize>(tensor.bytes()));
  require(file.good(), "cannot read its external data '", path.string(), "'");
  return tensor;
}

/// Narrow types, and the bits of 16-bit floats, are the low bytes of a wider field.
template <class Field>
Tensor read_field(const Field& field, const Header& header) {
  require(field.size() == element_count(header.shape), "it holds ", field.size(),
          " values: expected ", element_count(header.shape), " for the shape ", header.shape);
  Tensor tensor = Tensor::empty(header.dtype, header.shape);
  const std::size_t size = std::min<std::size_t>(size_of(header.dtype), sizeof(field[0]));
  for (int index = 0; index < field.size(); ++index)
    std::memcpy(tensor.data<char>() + index * size, &field[index], size);
  return tensor;
}

bool is_external(const onnx::TensorProto& proto) {
  return proto.data_location() == onnx::TensorProto::EXTERNAL;
}

}  // namespace

Tensor read_tensor(const onnx::TensorProto& proto, const Folder& folder) {
  const Header header(proto);
  if (is_external(proto)) return read_external(proto, header, folder);
  if (proto.has_raw_data()) {
    header.expect_bytes(proto.raw_data().size());
    Tensor tensor = Tensor::empty(header.dtype, header.shape);
    std::ranges::copy(proto.raw_data(), tensor.data<char>());
    return tensor;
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

Tensor take_tensor(onnx::TensorProto& proto, const Folder& folder) {
  const std::string& raw = proto.raw_data();
  if (is_external(proto) || raw.size() < allocation_alignment || misalignment(raw.data()) != 0) {
    return read_tensor(proto, folder);
  }
  const Header header(proto);
  header.expect_bytes(raw.size());
  const auto bytes = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
  return {{bytes, bytes->data()}, header.dtype, header.shape};
}

}  // namespace syclone::interchange
