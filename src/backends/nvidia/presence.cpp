#include "backends/nvidia/presence.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/error.hpp"

namespace syclone::cuda {
namespace {

namespace fs = std::filesystem;

std::string read_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

/// A scheduler leaves other jobs' GPUs in /dev, and forbids opening them.
bool can_open(const fs::path& node) {
  const int file = open(node.c_str(), O_RDWR | O_CLOEXEC);
  return file >= 0 && close(file) == 0;
}

}  // namespace

std::optional<std::string> find_gpu(const fs::path& root) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets the environment.
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible != nullptr) {
    const std::string_view list = visible;
    if (list.empty() || list.starts_with('-') || list.starts_with("No") || list == "none")
      return std::nullopt;
  }
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(root / "dev", absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") && name.size() > 6 &&
        name.find_first_not_of("0123456789", 6) == std::string::npos && can_open(entry.path()))
      return concat("/dev/", name, " is there");
  }
  // A card that has a driver is another's: a container's host's, a virtual machine's or a
  // display's.
  for (const auto& entry : fs::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    if (read_word(entry.path() / "vendor") == "0x10de" &&
        read_word(entry.path() / "class").starts_with("0x03") &&
        !fs::exists(entry.path() / "driver", absent))
      return concat("the GPU at ", entry.path().filename().string(), " has no kernel module");
  }
  return std::nullopt;
}

}  // namespace syclone::cuda
