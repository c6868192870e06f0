#include "core/module.hpp"

#include <dlfcn.h>

namespace syclone {

std::filesystem::path module_folder() {
  static const char in_this_library = 0;
  Dl_info library{};
  dladdr(&in_this_library, &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

}  // namespace syclone
