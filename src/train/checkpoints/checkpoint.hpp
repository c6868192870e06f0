// The checkpoint file: named tensors, and a checksum. docs/training.md gives the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "syclone/tensor.hpp"

namespace syclone::train {

/// Each gives a dense host tensor, so that only one is in memory at a time.
using Entries = std::map<std::string, std::function<Tensor()>>;

void write_checkpoint(const std::filesystem::path& path, const Entries& entries);

struct Checkpoint {
  std::uint64_t format;
  Tensors entries{};
};

/// Throws `Error` for a file that is no checkpoint, is damaged, or is from a later release.
Checkpoint read_checkpoint(const std::filesystem::path& path);

}  // namespace syclone::train
