// Hashes that tell damaged or different data apart, but not forged data. Checkpoints hold their
// values, so both must stay as they are.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "syclone/tensor.hpp"

namespace syclone {

/// The 64-bit XXH3 of all bytes so far, however they were divided between calls.
class Checksum {
 public:
  Checksum();
  Checksum(const Checksum&) = delete;
  Checksum& operator=(const Checksum&) = delete;
  ~Checksum();

  void add(std::string_view bytes);

  /// Adds the length first, so that no two lists of fields give the same bytes.
  void add_field(std::string_view bytes);

  [[nodiscard]] std::uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// That of checkpoints in format 1. It misses some damage of two bits, and depends on how the bytes
/// are divided between calls.
class WordChecksum {
 public:
  void add(std::string_view bytes);
  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 1;
};

/// Of a dense host tensor.
inline std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), tensor.bytes()};
}

}  // namespace syclone
