// The file that keeps what tuning found for one device. docs/tuning.md gives its format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/settings.hpp"

namespace syclone::runtime {

/// The file of a `kind` for a `setup`. An empty `folder` means the user's cache, and gives an empty
/// path if there is none.
std::filesystem::path cache_file(const std::filesystem::path& folder, std::string_view kind,
                                 std::string_view setup);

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
