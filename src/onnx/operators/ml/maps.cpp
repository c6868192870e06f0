// The operators that take a map. Both spread its values over a row, on the host.
#include <cstring>
#include <map>

#include "onnx/operators/ml/attributes.hpp"
#include "ops/text/convert.hpp"

namespace syclone::ops {
namespace {

void check_map_operand(std::span<const Tensor> map, DType keys) {
  require(map.size() == 2 && map[0].dtype() == keys && map[0].shape() == map[1].shape(),
          "expected a map whose keys are ", keys);
}

std::span<const std::int64_t> integers_in(const Tensor& tensor) {
  return {tensor.data<const std::int64_t>(), static_cast<std::size_t>(tensor.size())};
}

/// A row with the value at each of `sources`, and with zero or `blank` where that is -1.
Tensor spread_values(const Tensor& values, const Shape& sources, const std::string& blank = "") {
  const Shape shape{1, std::ssize(sources)};
  if (values.dtype() == DType::string) {
    std::vector<std::string> texts;
    for (const std::int64_t source : sources)
      texts.push_back(source < 0 ? blank : values.strings()[source]);
    return Tensor::of_strings(std::move(texts), shape);
  }
  Tensor row = Tensor::empty(values.dtype(), shape);
  const int size = size_of(values.dtype());
  std::memset(row.data(), 0, row.bytes());
  for (auto* to = row.data<std::byte>(); const std::int64_t source : sources) {
    if (source >= 0) std::memcpy(to, values.data<std::byte>() + source * size, size);
    to += size;
  }
  return row;
}

template <class Key>
ir::HostFunction vectorize_by(const std::vector<Key>& vocabulary) {
  constexpr bool is_text = std::is_same_v<Key, std::string>;
  std::unordered_multimap<Key, std::size_t> columns;
  for (const Key& key : vocabulary) columns.emplace(key, columns.size());
  return [columns](std::span<const Tensor> map) {
    check_map_operand(map, is_text ? DType::string : DType::int64);
    std::span<const Key> keys;
    if constexpr (is_text) {
      keys = map[0].strings();
    } else {
      keys = integers_in(map[0]);
    }
    Shape sources(columns.size(), -1);
    for (std::int64_t entry = 0; entry < std::ssize(keys); ++entry) {
      for (auto [found, end] = columns.equal_range(keys[entry]); found != end; ++found)
        sources[found->second] = entry;
    }
    return std::vector{spread_values(map[1], sources)};
  };
}

ir::HostFunction prepare_dict_vectorizer(const Call& call) {
  const auto texts = call.get("string_vocabulary", std::vector<std::string>());
  return texts.empty() ? vectorize_by(call.get<Shape>("int64_vocabulary")) : vectorize_by(texts);
}

ir::HostFunction prepare_cast_map(const Call& call) {
  const std::string to = choice(call, "cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType type = to == "TO_FLOAT"   ? DType::float32
                     : to == "TO_INT64" ? DType::int64
                                        : DType::string;
  const bool is_dense = choice(call, "map_form", {"DENSE", "SPARSE"}) == "DENSE";
  const std::int64_t width = is_dense ? 0 : element_count(Shape{call.integer("max_map", 1)});
  return [=](std::span<const Tensor> map) {
    check_map_operand(map, DType::int64);
    std::map<std::int64_t, std::int64_t> entries;
    for (std::int64_t entry = 0; const std::int64_t key : integers_in(map[0]))
      entries[key] = entry++;
    Shape sources(width, -1);
    for (const auto& [key, entry] : entries) {
      require(is_dense || key >= 0, "the key ", key, " is negative");
      if (is_dense) sources.push_back(entry);
      if (!is_dense && key < width) sources[key] = entry;
    }
    return std::vector{spread_values(convert_on_host(map[1], type), sources, "0")};
  };
}

[[maybe_unused]] const bool has_map_operators = ir::register_host_operators({
    {"ai.onnx.ml.CastMap", prepare_cast_map},
    {"ai.onnx.ml.DictVectorizer", prepare_dict_vectorizer},
});

}  // namespace
}  // namespace syclone::ops
