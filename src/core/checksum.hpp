#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "syclone/tensor.hpp"

namespace syclone {

/// Tells damaged or different data apart, but not forged data. Checkpoints hold it, so it must stay
/// as it is. It depends on how the bytes are divided between calls.
class Checksum {
 public:
  void add(std::string_view bytes) {
    mix(bytes.size());
    for (; bytes.size() >= sizeof(value_); bytes.remove_prefix(sizeof(value_)))
      mix(read(bytes.substr(0, sizeof(value_))));
    if (!bytes.empty()) mix(read(bytes));
  }

  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  static std::uint64_t read(std::string_view bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    return word;
  }

  void mix(std::uint64_t word) { value_ = std::rotl((value_ ^ word) * 0x9E3779B97F4A7C15, 29); }

  std::uint64_t value_ = 1;
};

/// Of a dense host tensor.
inline std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), tensor.bytes()};
}

}  // namespace syclone
