#include "core/files/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/error.hpp"

namespace syclone {
namespace {

namespace fs = std::filesystem;

void check_call(bool succeeded) {
  if (!succeeded) fail(std::generic_category().message(errno));
}

/// A file on its way. Where the file system allows, it has no name until it is whole, so a process
/// that is killed leaves nothing behind.
class Draft {
 public:
  explicit Draft(const fs::path& target)
      : target_(target),
        name_(target.parent_path() /
              concat(".syclone-", getpid(), "-", std::random_device()(), ".partial")) {
    if (access("/proc/self/fd", X_OK) == 0)
      descriptor_ = open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    has_name_ = descriptor_ < 0;
    if (has_name_) descriptor_ = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    check_call(descriptor_ >= 0);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    close(descriptor_);
    if (has_name_) unlink(name_.c_str());
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check_call(written >= 0 || errno == EINTR);
      if (written > 0) bytes.remove_prefix(written);
    }
  }

  void publish() {
    if (struct stat old{}; stat(target_.c_str(), &old) == 0)
      fchmod(descriptor_, old.st_mode & 0777);
    check_call(fsync(descriptor_) == 0);
    if (!has_name_) {
      check_call(linkat(AT_FDCWD, concat("/proc/self/fd/", descriptor_).c_str(), AT_FDCWD,
                        name_.c_str(), AT_SYMLINK_FOLLOW) == 0);
      has_name_ = true;
    }
    check_call(rename(name_.c_str(), target_.c_str()) == 0);
    has_name_ = false;
    // Not every file system can do this, and the file is in place either way.
    if (const int folder = open(target_.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
      fsync(folder);
      close(folder);
    }
  }

 private:
  fs::path target_;
  fs::path name_;
  int descriptor_ = -1;
  bool has_name_ = false;
};

}  // namespace

void replace_file(const fs::path& path, const std::function<void(const Append&)>& write) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  require(!error, error.message());
  require(!fs::exists(target, error) || fs::is_regular_file(target, error),
          "it is not a regular file");
  Draft draft(target);
  write([&](std::string_view bytes) { draft.append(bytes); });
  draft.publish();
}

}  // namespace syclone
