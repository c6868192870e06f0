#include "core/checksum.hpp"

#define XXH_INLINE_ALL  // Leaves no library to carry.
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace syclone {

struct Checksum::State {
  XXH3_state_t hash;
};

Checksum::Checksum() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->hash); }
Checksum::~Checksum() = default;

void Checksum::add(std::string_view bytes) {
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

void Checksum::add_field(std::string_view bytes) {
  const std::uint64_t size = bytes.size();
  add({reinterpret_cast<const char*>(&size), sizeof(size)});
  add(bytes);
}

std::uint64_t Checksum::value() const { return XXH3_64bits_digest(&state_->hash); }

void WordChecksum::add(std::string_view bytes) {
  const auto mix = [&](std::uint64_t word) {
    value_ = std::rotl((value_ ^ word) * 0x9E3779B97F4A7C15, 29);
  };
  mix(bytes.size());
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(value_)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    mix(word);
  }
}

}  // namespace syclone
