#pragma once

#include <string_view>

namespace syclone {

/// Brackets are common in names, so only * and ? are special.
bool matches_glob(std::string_view pattern, std::string_view name);

}  // namespace syclone
