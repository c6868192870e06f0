#pragma once

#include <filesystem>

namespace syclone {

/// The folder of the library, in which its loadable modules lie too.
std::filesystem::path module_folder();

}  // namespace syclone
