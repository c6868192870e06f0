#include "core/dtype.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/scalar.hpp"

namespace syclone {
namespace {

constexpr bool has_storage_of_its_size(const DTypeTraits& traits) {
  int size = 0;
  visit_storage<true>(real_type(traits.type), [&](auto stored) { size = sizeof(stored); });
  return size * (is_complex(traits.type) ? 2 : 1) == size_of(traits.type);
}

static_assert(std::ranges::all_of(dtype_table, has_storage_of_its_size),
              "a type of more than one byte needs a C++ type in visit_storage");

}  // namespace

void detail::throw_unknown_dtype(DType type) {
  fail("no element type has the number ", static_cast<int>(type));
}

std::string_view to_string(DType type) { return traits_of(type).name; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_table, name, &DTypeTraits::name);
  require(found != dtype_table.end(), "the element type ", name, " is not supported");
  return found->type;
}

DType dtype_from_onnx(std::int64_t code) {
  for (const DTypeTraits& traits : dtype_table) {
    if (static_cast<std::int64_t>(traits.type) == code) return traits.type;
  }
  fail("ONNX's element type ", code, " is not supported");
}

}  // namespace syclone
