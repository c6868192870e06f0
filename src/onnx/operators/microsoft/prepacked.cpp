#include "onnx/operators/microsoft/prepacked.hpp"

#include "ops/build.hpp"
#include "ops/linalg/quantized_weights.hpp"

namespace syclone::ops {

Value undo_prepacking(Value bytes, std::int64_t depth, std::int64_t bits, bool is_interleaved) {
  require(bytes.dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "expected uint8 with fields of 2, 4 or 8 bits");
  const std::int64_t tile = is_interleaved ? 64 : 128 / bits;
  require(depth % tile == 0, "prepacked weights have rows of ", depth, ": expected a multiple of ",
          tile);
  const Value tiles =
      reshape_to(bytes, {-1, depth / tile, is_interleaved ? 16 / bits : 1, tile * bits / 8});
  // Each 16 bytes hold their codes as a transposed matrix of 8 columns.
  const Value codes =
      swap_last(reshape_to(split_bytes(move_axis(tiles, 1, 2), bits), {-1, 8, 16 / bits}));
  const Value fields = reshape_to(codes, {-1, depth * bits / 8, 8 / bits});
  Value plain = pick(fields, 2, 0);
  for (std::int64_t field = 1; field < 8 / bits; ++field)
    plain = plain + pick(fields, 2, field) * static_cast<double>(1 << (field * bits));
  return plain;
}

}  // namespace syclone::ops
