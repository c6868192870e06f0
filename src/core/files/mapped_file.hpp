// A file whose bytes are read where the system caches them.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <memory>

namespace syclone {

/// It holds no descriptor, as a model may have thousands of files. Deleting or replacing the file
/// does not disturb it, but writing into the file would. Any number of threads may use it.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  /// Throws `Error` with the cause.
  explicit MappedFile(std::filesystem::path path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::size_t size() const { return status_.st_size; }

  /// Read-only bytes, which leave the process's memory again with their last owner. Throws `Error`
  /// if the file has been written.
  [[nodiscard]] std::shared_ptr<void> view(std::size_t offset, std::size_t bytes);

  /// Throws `Error` if the file has been written while a view of it is in use.
  void check_views() const {
    if (views_ > 0) check_unchanged();
  }

 private:
  void check_unchanged() const;

  std::filesystem::path path_;
  struct stat status_{};
  std::byte* data_ = nullptr;
  std::atomic<int> views_ = 0;
};

}  // namespace syclone
