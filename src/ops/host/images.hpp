// The module that decodes images. It loads on first use, as it brings a library for each format.
#pragma once

#include <cstdint>
#include <span>

#include "syclone/tensor.hpp"

/// Gives `pixels` as uint8 [row, column, red green blue]. Throws `Error` unless `file` is an image.
extern "C" void syclone_decode_image(std::span<const std::uint8_t> file, syclone::Tensor& pixels);
