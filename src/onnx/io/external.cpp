#include "onnx/io/external.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/error.hpp"
#include "onnx/io/store.hpp"

namespace syclone::interchange {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// In the hub's cache, a snapshot's file links to `CACHE/models--NAME/blobs/ETAG`, which may link
/// on to a store that all repositories share. Gives that folder, if `path` leads through one.
fs::path repository_blobs(fs::path path) {
  constexpr int max_links = 40;  // As in Linux.
  std::error_code error;
  for (int link = 0; link <= max_links && !error; ++link) {
    fs::path folder = fs::canonical(path.parent_path(), error);
    if (folder.filename() == "blobs" &&
        folder.parent_path().filename().string().starts_with("models--"))
      return folder;
    path = folder / fs::read_symlink(path, error);
  }
  return {};
}

/// Visits every place of a model that can hold a tensor.
struct Locations {
  template <class Proto>
  void add(const google::protobuf::RepeatedPtrField<Proto>& protos) {
    for (const Proto& proto : protos) add(proto);
  }
  void add(const onnx::TensorProto& tensor) {
    if (!is_external(tensor) || is_held(tensor)) return;
    found.insert(blaming(concat("tensor '", tensor.name(), "'"),
                         [&] { return describe_external(tensor).location.string(); }));
  }
  void add(const onnx::SparseTensorProto& sparse) {
    add(sparse.values());
    add(sparse.indices());
  }
  void add(const onnx::AttributeProto& attribute) {
    add(attribute.t());
    add(attribute.tensors());
    add(attribute.sparse_tensor());
    add(attribute.sparse_tensors());
    add(attribute.g());
    add(attribute.graphs());
  }
  void add(const onnx::NodeProto& node) { add(node.attribute()); }
  void add(const onnx::GraphProto& graph) {
    add(graph.initializer());
    add(graph.sparse_initializer());
    add(graph.node());
  }
  void add(const onnx::FunctionProto& function) {
    add(function.attribute_proto());
    add(function.node());
  }

  std::set<std::string> found;
};

}  // namespace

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

bool belongs_to(const fs::path& model, const fs::path& data, const fs::path& target) {
  std::error_code error;
  if (lies_in(target, fs::canonical(model.parent_path(), error))) return true;
  const fs::path blobs = repository_blobs(model);
  if (blobs.empty()) return lies_in(target, fs::canonical(model, error).parent_path());
  const fs::path store = blobs.parent_path().parent_path() / "blobs";
  return lies_in(target, blobs) || (repository_blobs(data) == blobs && lies_in(target, store) &&
                                    fs::exists(store / ".huggingface-shared-blobs", error));
}

std::vector<std::string> list_locations(const onnx::ModelProto& model) {
  Locations locations;
  locations.add(model.graph());
  locations.add(model.functions());
  return {locations.found.begin(), locations.found.end()};
}

}  // namespace syclone::interchange
