#include "runtime/plan/uploads.hpp"

#include <map>
#include <mutex>

#include "core/fork.hpp"

namespace syclone::runtime {
namespace {

/// It holds its source, whose address therefore names nothing else.
struct Upload {
  Tensor source;
  std::shared_ptr<void> memory;
};

struct Uploads {
  Mutex mutex;
  std::map<std::pair<const Device*, const void*>, std::weak_ptr<Upload>> known;
};

}  // namespace

std::shared_ptr<void> shared_upload(Device& device, Queue& queue, const Tensor& tensor) {
  static auto* uploads = new Uploads;  // Threads may outlive static objects.
  const std::scoped_lock lock(uploads->mutex);
  std::erase_if(uploads->known, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Upload>& entry = uploads->known[{&device, tensor.data()}];
  std::shared_ptr<Upload> upload = entry.lock();
  if (!upload) {
    upload = std::make_shared<Upload>(tensor, device.allocate(tensor.bytes()));
    queue.copy(upload->memory.get(), tensor.data(), tensor.bytes());
    queue.wait();
    entry = upload;
  }
  return {upload, upload->memory.get()};
}

}  // namespace syclone::runtime
