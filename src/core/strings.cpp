#include "core/strings.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace syclone {
namespace {

template <class Coder>
Tensor map_to_codes(const Tensor& strings, const Coder& code_of) {
  if (strings.dtype() != DType::string) return strings;
  Tensor codes = Tensor::empty(DType::string, strings.shape());
  std::ranges::transform(strings.strings(), codes.data<std::int64_t>(), code_of);
  return codes;
}

}  // namespace

std::optional<std::int64_t> StringPool::find(std::string_view text) const {
  if (text.empty()) return 0;
  if (const auto code = base_ != nullptr ? base_->find(text) : std::nullopt) return code;
  const auto found = codes_.find(text);
  return found == codes_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view StringPool::at(std::int64_t code) const {
  require(0 <= code && code < size(), "internal error: no string has the code ", code);
  if (code == 0) return {};
  return code < first_ ? base_->at(code) : *texts_[code - first_];
}

std::int64_t StringPool::add(std::string_view text) {
  if (const auto known = find(text)) return *known;
  const std::int64_t code = size();
  codes_.emplace(*texts_.emplace_back(std::make_unique<const std::string>(text)), code);
  return code;
}

Tensor StringPool::encode(const Tensor& strings) {
  return map_to_codes(strings, [&](std::string_view text) { return add(text); });
}

Tensor StringPool::codes_of(const Tensor& strings) const {
  return map_to_codes(strings, [&](std::string_view text) {
    const std::optional<std::int64_t> code = find(text);
    if (!code) fail("the string '", text, "' is not among those of the model's file");
    return *code;
  });
}

Tensor StringPool::decode(const Tensor& codes) const {
  if (codes.dtype() != DType::string) return codes;
  std::vector<std::string> texts;
  texts.reserve(codes.size());
  for (const std::int64_t code : std::span(codes.data<const std::int64_t>(), codes.size()))
    texts.emplace_back(at(code));
  return Tensor::of_strings(std::move(texts), codes.shape());
}

}  // namespace syclone
