// Reads a model from a file or from bytes.
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <fstream>
#include <limits>

#include "core/error.hpp"
#include "onnx/io/external.hpp"
#include "onnx/io/import.hpp"
#include "onnx/io/parse.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {
namespace {

void check_file_size(std::uintmax_t bytes) {
  require(bytes <= std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for an ONNX file: save its weights as external data");
}

onnx::ModelProto parse_file(const std::filesystem::path& path, Store& store) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  require(!error, "cannot read it: ", error.message());
  check_file_size(bytes);
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read it: ", std::generic_category().message(errno));

  constexpr std::string_view pointer = "version https://git-lfs";
  std::string start(pointer.size(), '\0');
  file.read(start.data(), std::ssize(start));
  require(start != pointer, "it is a Git LFS pointer and not an ONNX model: run `git lfs pull`");
  file.clear();
  file.seekg(0);

  store = Store(path);
  constexpr int buffer_bytes = 1 << 17;
  google::protobuf::io::IstreamInputStream stream(&file, buffer_bytes);
  return parse_model(stream, static_cast<int>(bytes), store);
}

std::shared_ptr<const Source> checked(std::shared_ptr<const Source> source) {
  require(!source->has_unchecked, "it has one of Syclone's operators that trust their indices");
  return source;
}

}  // namespace

std::shared_ptr<const Source> read_source(const std::filesystem::path& path) {
  Store store;
  onnx::ModelProto model = parse_file(path, store);
  return checked(std::make_shared<Source>(std::move(model), std::move(store)));
}

std::shared_ptr<const Source> parse_source(std::span<const std::byte> bytes, Initializers given) {
  check_file_size(bytes.size());
  const auto size = static_cast<int>(bytes.size());
  google::protobuf::io::ArrayInputStream stream(bytes.data(), size);
  Store store;
  onnx::ModelProto model = parse_model(stream, size, store);
  return checked(std::make_shared<Source>(std::move(model), std::move(store), std::move(given)));
}

std::vector<std::string> list_external_files(const std::filesystem::path& path) {
  Store store;
  return list_locations(parse_file(path, store));
}

}  // namespace syclone::interchange
