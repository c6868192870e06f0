// Writing a file whole or not at all.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace syclone {

using Append = std::function<void(std::string_view)>;

/// Has `write` fill a new file, which takes the place of `path` once it is on the disk. Throws
/// `Error` with the cause, and then leaves what was there.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const Append&)>& write);

}  // namespace syclone
