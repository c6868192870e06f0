// Converting runs of elements between types.
#pragma once

#include "syclone/dtype.hpp"

namespace syclone::cpu {

using Converter = void (*)(const void* from, void* to, int size);

/// The vector form of `convert`. One of the types must be one that `Map` computes in.
Converter find_converter(DType from, DType to);

}  // namespace syclone::cpu
