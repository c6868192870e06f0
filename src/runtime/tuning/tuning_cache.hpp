// The file that keeps what tuning found for one device. docs/tuning.md gives its format.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/settings.hpp"

namespace syclone::runtime {

class TuningCache {
 public:
  /// `setup` names all that timings depend on. An empty `folder` means the user's cache.
  TuningCache(const std::filesystem::path& folder, std::string setup);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Leaves out whatever is missing, damaged or from a later release.
  [[nodiscard]] Methods load() const;

  /// Adds to what is there, atomically. Writers take turns.
  void store(const Methods& methods) const;

 private:
  std::string setup_;
  std::filesystem::path path_;
};

}  // namespace syclone::runtime
