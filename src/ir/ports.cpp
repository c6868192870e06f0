#include "ir/ports.hpp"

#include <algorithm>
#include <cctype>

#include "core/error.hpp"

namespace syclone::ir {

TensorInfo describe(const std::string& name, const Type& type) {
  TensorInfo info{name, type.dtype, {}};
  for (const Dim& extent : type.shape) {
    if (extent.is_constant()) {
      info.shape.emplace_back(extent.value());
    } else {
      info.shape.emplace_back(extent.is_evaluable() ? to_string(extent) : "");
    }
  }
  return info;
}

void require_numbers(std::span<const TensorInfo> ports) {
  for (const TensorInfo& port : ports) {
    require<ModelError>(port.dtype != DType::string && !port.key_dtype, "'", port.name,
                        "' holds strings or maps: cut the model where it holds numbers");
  }
}

Dim InputShapes::new_symbol(const std::string& hint) {
  std::string name = hint;
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  if (std::isdigit(name.front()) != 0) name.insert(0, "_");
  if (identifiers_.contains(name)) name += concat("_", identifiers_.size());
  while (!identifiers_.insert(name).second) name += "_";
  return Dim::symbol(name);
}

Dims InputShapes::of(const TensorInfo& input) {
  Dims shape;
  for (const auto& extent : input.shape) {
    const auto* name = std::get_if<std::string>(&extent);
    if (name == nullptr) {
      shape.emplace_back(std::get<std::int64_t>(extent));
    } else if (name->empty()) {
      shape.push_back(new_symbol(concat(input.name, "_", shape.size())));
    } else {
      if (!named_.contains(*name)) named_.emplace(*name, new_symbol(*name));
      shape.push_back(named_.at(*name));
    }
  }
  return shape;
}

}  // namespace syclone::ir
