// What the operators on text share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone::ops {

/// Removes the first character from UTF-8 that is not empty, and gives its code point. Throws
/// `Error` if it is not valid, as do the functions below.
std::int32_t take_character(std::string_view& text);

std::int64_t count_characters(std::string_view text);

/// Character by character, and the same in every locale.
std::string to_lower_case(std::string_view text);
std::string to_upper_case(std::string_view text);

using Pieces = std::vector<std::string_view>;

/// A tensor of `shape` and one more axis, along which each row's pieces are followed by `filler`.
Tensor pad_pieces(const std::vector<Pieces>& rows, Shape shape, const std::string& filler);

}  // namespace syclone::ops
