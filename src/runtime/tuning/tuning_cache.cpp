#include "runtime/tuning/tuning_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/error.hpp"
#include "core/files/file.hpp"
#include "device/settings.hpp"

namespace syclone::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "syclone-tuning";
constexpr int format_version = 1;
constexpr std::uintmax_t max_bytes = 16 << 20;
constexpr std::chrono::seconds patience{10};

fs::path default_folder() {
  if (std::string own = setting("SYCLONE_CACHE"); !own.empty()) return own;
  if (const std::string all = setting("XDG_CACHE_HOME"); !all.empty()) return all + "/syclone";
  const std::string home = setting("HOME");
  return home.empty() ? "" : home + "/.cache/syclone";
}

/// FNV-1a, which unlike `std::hash` is the same in every build.
std::uint64_t fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

struct Contents {
  int version = 0;
  Methods methods{};
};

Contents read_file(const fs::path& path, const std::string& setup) {
  std::error_code error;
  if (fs::file_size(path, error) > max_bytes || error) return {};  // Also if it is a pipe.
  std::ifstream file(path);
  const auto next_line = [&] {
    std::string line;
    std::getline(file, line);
    if (line.ends_with('\r')) line.pop_back();
    return line;
  };
  std::string word;
  Contents contents;
  std::istringstream(next_line()) >> word >> contents.version;
  if (!word.ends_with(signature)) return {};  // An editor may have put a byte order mark first.
  if (contents.version != format_version || next_line() != setup) return contents;
  // A last line without its end may have been cut short.
  for (std::string line = next_line(); file.good(); line = next_line()) {
    if (const auto tab = line.find('\t'); tab != std::string::npos)
      contents.methods[line.substr(0, tab)] = line.substr(tab + 1);
  }
  return contents;
}

void check_call(bool succeeded) {
  if (!succeeded) fail(std::generic_category().message(errno));
}

class File {
 public:
  File(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    check_call(descriptor_ >= 0);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  /// Until the file is closed, or its process dies.
  void lock() const {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      check_call(errno == EWOULDBLOCK || errno == EINTR);
      require(std::chrono::steady_clock::now() < deadline, "another process keeps it locked");
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

 private:
  int descriptor_;
};

}  // namespace

fs::path cache_file(const fs::path& folder, std::string_view kind, std::string_view setup) {
  const fs::path chosen = folder.empty() ? default_folder() : folder;
  return chosen.empty() ? chosen : chosen / concat(kind, "-", fingerprint(setup), ".txt");
}

TuningCache::TuningCache(const fs::path& folder, std::string setup)
    : setup_(std::move(setup)), path_(cache_file(folder, "tuning", setup_)) {}

Methods TuningCache::load() const { return read_file(path_, setup_).methods; }

void TuningCache::store(const Methods& methods) const {
  require(!path_.empty(), "there is no folder for the tuning cache: set SYCLONE_CACHE");
  blaming(concat("cannot write the tuning cache '", path_.string(), "'"), [&] {
    std::error_code error;
    fs::create_directories(path_.parent_path(), error);
    require(!error, error.message());
    const File turn(fs::path(path_).replace_extension("lock"), O_RDWR);
    turn.lock();

    Contents contents = read_file(path_, setup_);
    require(contents.version <= format_version, "it is from a later release, in format ",
            contents.version);
    for (const auto& [problem, method] : methods) contents.methods[problem] = method;
    std::string text = concat(signature, " ", format_version, "\n", setup_, "\n");
    for (const auto& [problem, method] : contents.methods)
      text += concat(problem, "\t", method, "\n");
    require(text.size() <= max_bytes, "it would pass the limit of ", max_bytes >> 20, " MiB");

    replace_file(path_, [&](const Append& append) { append(text); });
  });
}

}  // namespace syclone::runtime
