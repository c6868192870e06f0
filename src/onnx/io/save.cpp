#include "onnx/io/save.hpp"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

#include "core/checksum.hpp"
#include "core/files/file.hpp"
#include "core/memory.hpp"
#include "onnx/io/export.hpp"
#include "onnx/io/import.hpp"
#include "onnx/io/nodes.hpp"
#include "onnx/training/mode.hpp"

namespace syclone::interchange {
namespace {

constexpr std::size_t max_file_bytes = std::numeric_limits<int>::max();

/// A model that lacks only its initializers' data.
struct Draft {
  Draft(const Source& source, Initializers replaced, bool keeps_mode)
      : weights(std::move(replaced)) {
    // No other runtime knows Syclone's own operators, or computes with complex numbers.
    const auto is_own = [](const auto& entry) { return entry.first.starts_with("syclone."); };
    const Mode mode = keeps_mode ? Mode{} : Mode{.batch_statistics = false, .drops_out = false};
    const auto exported = source.has_complex || std::ranges::any_of(source.operators, is_own)
                              ? export_graph(trace_model(source, mode, weight_names()).graph)
                              : nullptr;
    const Source& standard = exported ? *exported : source;
    weights.insert(standard.initializers.begin(), standard.initializers.end());
    model = standard.model;
    onnx::GraphProto& graph = *model.mutable_graph();
    require(graph.MergeFromString(standard.notes), "its notes on values cannot be read again");
    std::set<std::string> listed;
    for (const auto& proto : graph.initializer()) listed.insert(proto.name());
    for (const auto& [name, stored] : standard.initializers) {
      if (!listed.contains(name)) graph.add_initializer()->set_name(name);
    }
    if (!keeps_mode) drop_initializers(leave_training_mode(model));
    // The new file may lie in another folder than the data that the old one refers to.
    inline_external_data(*graph.mutable_node(), source.store);
    for (auto& function : *model.mutable_functions())
      inline_external_data(*function.mutable_node(), source.store);
  }

  [[nodiscard]] std::set<std::string> weight_names() const {
    const auto names = std::views::keys(weights);
    return {names.begin(), names.end()};
  }

  void drop_initializers(const std::set<std::string>& names) {
    erase_from(*model.mutable_graph()->mutable_initializer(),
               [&](const auto& proto) { return names.contains(proto.name()); });
  }

  [[nodiscard]] bool fits_one_file() const {
    constexpr std::size_t header_bytes = 128;
    std::size_t bytes = model.ByteSizeLong();
    for (const auto& [name, stored] : weights)
      bytes += byte_count(stored.dtype(), stored.shape()) + header_bytes;
    return bytes <= max_file_bytes;
  }

  /// Fills in each initializer, and then lets `visit` see it.
  void fill(const std::function<void(onnx::TensorProto&)>& visit) {
    for (onnx::TensorProto& proto : *model.mutable_graph()->mutable_initializer()) {
      write_tensor(weights.at(proto.name()).get(), proto);
      visit(proto);
    }
  }

  [[nodiscard]] std::string serialize() const {
    require(model.ByteSizeLong() <= max_file_bytes,
            "it is past the limit of 2 GiB for an ONNX file");
    return model.SerializeAsString();
  }

  Initializers weights;
  onnx::ModelProto model;
};

/// The file's name follows from its contents, so the model that is there keeps its own data until
/// it is replaced.
void write_data_beside(Draft& draft, const std::filesystem::path& path) {
  constexpr std::size_t min_bytes = 1024;
  constexpr std::size_t alignment = 4096;
  Checksum checksum;
  for (const auto& [name, stored] : draft.weights) checksum.add(bytes_of(stored.get()));
  const std::string location = concat(path.filename().string(), ".", checksum.value(), ".data");
  replace_file(path.parent_path() / location, [&](const Append& append) {
    std::size_t offset = 0;
    draft.fill([&](onnx::TensorProto& proto) {
      if (proto.raw_data().size() < min_bytes) return;
      const std::unique_ptr<std::string> bytes(proto.release_raw_data());
      proto.set_data_location(onnx::TensorProto::EXTERNAL);
      for (const auto& [key, value] :
           {std::pair("location", location), std::pair("offset", text(offset)),
            std::pair("length", text(bytes->size()))}) {
        auto& entry = *proto.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      }
      append(*bytes);
      append(std::string(round_up(bytes->size(), alignment) - bytes->size(), '\0'));
      offset += round_up(bytes->size(), alignment);
    });
  });
}

}  // namespace

std::string serialize_model(const Source& source) {
  Draft draft(source, {}, true);
  require(draft.fits_one_file(),
          "the model is past the limit of 2 GiB for an ONNX file: save it to a path");
  draft.fill([](onnx::TensorProto&) {});
  return draft.serialize();
}

void save_model(const Source& source, const Initializers& replaced,
                const std::filesystem::path& path, bool keeps_mode) {
  blaming(concat("cannot write '", path.string(), "'"), [&] {
    Draft draft(source, replaced, keeps_mode);
    if (draft.fits_one_file()) {
      draft.fill([](onnx::TensorProto&) {});
    } else {
      write_data_beside(draft, path);
    }
    replace_file(path, [&](const Append& append) { append(draft.serialize()); });
  });
}

}  // namespace syclone::interchange
