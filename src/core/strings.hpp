// Dictionary encoding. Within a run each string is a number, so that any device can move, compare
// and look up strings with its integer kernels.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone {

/// Numbers distinct strings from zero up. A model has one for the strings in its file, and each run
/// one that extends it.
class StringPool {
 public:
  /// `base` must outlive it, and gain no more strings. The empty string has the code zero in all.
  explicit StringPool(const StringPool* base = nullptr)
      : base_(base), first_(base != nullptr ? base->size() : 1) {}

  StringPool(const StringPool&) = delete;
  StringPool& operator=(const StringPool&) = delete;

  std::int64_t add(std::string_view text);

  /// The codes of a tensor of strings. Any other tensor is given back as it is.
  Tensor encode(const Tensor& strings);

  /// The same for strings that it already holds.
  [[nodiscard]] Tensor codes_of(const Tensor& strings) const;

  /// The inverse, for a dense host tensor.
  [[nodiscard]] Tensor decode(const Tensor& codes) const;

 private:
  [[nodiscard]] std::int64_t size() const { return first_ + std::ssize(texts_); }
  [[nodiscard]] std::optional<std::int64_t> find(std::string_view text) const;
  [[nodiscard]] std::string_view at(std::int64_t code) const;

  const StringPool* base_;
  std::int64_t first_;
  std::vector<std::unique_ptr<const std::string>> texts_;  // The keys below stay valid as it grows.
  std::unordered_map<std::string_view, std::int64_t> codes_;
};

}  // namespace syclone
