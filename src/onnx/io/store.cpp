#include "onnx/io/store.hpp"

#include <mutex>

#include "core/error.hpp"
#include "onnx/io/external.hpp"
#include "onnx/io/tensors.hpp"

namespace syclone::interchange {
namespace {

constexpr std::string_view held_key = "syclone.held";

}  // namespace

bool is_held(const onnx::TensorProto& proto) {
  return is_external(proto) && proto.external_data_size() == 1 &&
         proto.external_data(0).key() == held_key;
}

void Store::hold(onnx::TensorProto& proto, const ir::StoredTensor& elements) {
  onnx::TensorProto bare = without_data(proto);
  bare.set_data_type(proto.data_type());
  *bare.mutable_dims() = proto.dims();
  bare.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *bare.add_external_data();
  entry.set_key(held_key);
  entry.set_value(text(held_.size()));
  held_.emplace(entry.value(), elements);
  proto.Swap(&bare);  // Assigning would keep the fields' memory.
}

std::optional<ir::StoredTensor> Store::find(const onnx::TensorProto& proto) const {
  const auto found = is_held(proto) ? held_.find(proto.external_data(0).value()) : held_.end();
  return found == held_.end() ? std::nullopt : std::optional(found->second);
}

void Store::forget(const onnx::TensorProto& proto) {
  if (is_held(proto)) held_.erase(proto.external_data(0).value());
}

std::shared_ptr<MappedFile> Store::open(const std::filesystem::path& location) const {
  require(model_.has_value(), "its data is in the file '", location.string(),
          "', so the model must be opened by its path");
  const std::scoped_lock lock(files_->mutex);
  std::shared_ptr<MappedFile>& file = files_->by_location[location];
  if (file) return file;
  const std::filesystem::path path = model_->parent_path() / location;
  std::error_code error;
  std::ignore = std::filesystem::file_size(path, error);  // It refuses folders and pipes too.
  require(!error, "cannot read its external data '", path.string(), "': ", error.message());
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  require(belongs_to(*model_, path, target), "its external data '", path.string(),
          "' is a link: expected a file in the model's folder");
  return file = std::make_shared<MappedFile>(target);
}

}  // namespace syclone::interchange
