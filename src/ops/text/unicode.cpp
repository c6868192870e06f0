#include "ops/text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/shape.hpp"

namespace syclone::ops {
namespace {

std::string map_characters(std::string_view text, std::int32_t (*map)(std::int32_t)) {
  std::string mapped;
  for (std::array<std::uint8_t, 4> bytes{}; !text.empty();) {
    const auto count = utf8proc_encode_char(map(take_character(text)), bytes.data());
    mapped.append(bytes.begin(), bytes.begin() + count);
  }
  return mapped;
}

}  // namespace

std::int32_t take_character(std::string_view& text) {
  std::int32_t point = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()),
                                      std::ssize(text), &point);
  require(bytes > 0, "a string is not UTF-8");
  text.remove_prefix(bytes);
  return point;
}

std::int64_t count_characters(std::string_view text) {
  std::int64_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

std::string to_lower_case(std::string_view text) { return map_characters(text, utf8proc_tolower); }
std::string to_upper_case(std::string_view text) { return map_characters(text, utf8proc_toupper); }

Tensor pad_pieces(const std::vector<Pieces>& rows, Shape shape, const std::string& filler) {
  std::int64_t width = 0;
  for (const Pieces& row : rows) width = std::max(width, std::ssize(row));
  shape.push_back(width);
  std::vector<std::string> texts(element_count(shape), filler);
  for (auto to = texts.begin(); const Pieces& row : rows)
    std::ranges::copy(row, std::exchange(to, to + width));
  return Tensor::of_strings(std::move(texts), std::move(shape));
}

}  // namespace syclone::ops
