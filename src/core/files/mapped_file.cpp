#include "core/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.hpp"

namespace syclone {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  void* data = MAP_FAILED;
  if (descriptor >= 0 && fstat(descriptor, &status_) == 0)
    data = size() == 0 ? nullptr : mmap(nullptr, size(), PROT_READ, MAP_SHARED, descriptor, 0);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  require(data != MAP_FAILED, "cannot read '", path_.string(),
          "': ", std::generic_category().message(cause));
  data_ = static_cast<std::byte*>(data);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size());
}

void MappedFile::check_unchanged() const {
  struct stat now{};
  const bool is_same_file = stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev &&
                            now.st_ino == status_.st_ino;
  require<ModelError>(!is_same_file || (now.st_size == status_.st_size &&
                                        now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
                                        now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec),
                      "the model's data in '", path_.native(),
                      "' has been written since the model was opened: open it again");
}

std::shared_ptr<void> MappedFile::view(std::size_t offset, std::size_t bytes) {
  check_unchanged();
  ++views_;
  return {data_ + offset, [self = shared_from_this(), offset, bytes](void*) {
            // A neighbour that shares a page merely faults it in again.
            const std::size_t start = offset - offset % sysconf(_SC_PAGESIZE);
            madvise(self->data_ + start, offset + bytes - start, MADV_DONTNEED);
            --self->views_;
          }};
}

}  // namespace syclone
