// Joining, splitting, normalising and sorting strings.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <map>
#include <unordered_set>

#include "ops/build.hpp"
#include "ops/kernels/index.hpp"
#include "ops/text/unicode.hpp"

namespace syclone::ops {
namespace {

Tensor integer_tensor(const Shape& values, Shape shape) {
  Tensor tensor = Tensor::empty(DType::int64, std::move(shape));
  std::ranges::copy(values, tensor.data<std::int64_t>());
  return tensor;
}

std::vector<Tensor> concatenate_strings(std::span<const Tensor> inputs) {
  const Shape shape = ir::to_shape(
      ir::broadcast_shapes(ir::to_dims(inputs[0].shape()), ir::to_dims(inputs[1].shape())));
  std::vector<std::string> texts(element_count(shape));
  for (const Tensor& input : inputs) {
    const Indexer position(Layout::dense(input.shape()).broadcast_to(shape));
    const std::span<const std::string> parts = input.strings();
    for (std::uint32_t index = 0; std::string& joined : texts) joined += parts[position(index++)];
  }
  return {Tensor::of_strings(std::move(texts), shape)};
}

/// Runs of white space separate the pieces, and those at either end are dropped.
Pieces split_words(std::string_view text, int most_splits) {
  Pieces pieces;
  for (text = absl::StripAsciiWhitespace(text); !text.empty();
       text = absl::StripLeadingAsciiWhitespace(text.substr(pieces.back().size()))) {
    const auto* end = std::ranges::find_if(text, absl::ascii_isspace);
    pieces.emplace_back(text.begin(), std::ssize(pieces) == most_splits ? text.end() : end);
  }
  return pieces;
}

ir::HostFunction prepare_string_split(const Call& call) {
  const std::int64_t given = call.integer("maxsplit", -1);
  const int most_splits = to_int32(given < 0 ? max_elements : std::min(given, max_elements));
  return [=, delimiter = call.get("delimiter", std::string())](std::span<const Tensor> inputs) {
    std::vector<Pieces> rows;
    Shape counts;
    for (const std::string& text : inputs[0].strings()) {
      rows.push_back(delimiter.empty()
                         ? split_words(text, most_splits)
                         : Pieces(absl::StrSplit(text, absl::MaxSplits(delimiter, most_splits))));
      counts.push_back(std::ssize(rows.back()));
    }
    return std::vector{pad_pieces(rows, inputs[0].shape(), ""),
                       integer_tensor(counts, inputs[0].shape())};
  };
}

ir::HostFunction prepare_string_normalizer(const Call& call) {
  const std::string action = choice(call, "case_change_action", {"NONE", "LOWER", "UPPER"});
  const std::string locale = call.get("locale", std::string());
  require(!locale.starts_with("tr") && !locale.starts_with("az"), "the locale '", locale,
          "' is not supported, as it has other cases than Unicode's default");
  const auto comparable = [heeds_case = call.flag("is_case_sensitive")](const std::string& word) {
    return heeds_case ? word : to_lower_case(word);
  };
  std::unordered_set<std::string> stopwords;
  for (const std::string& word : call.get("stopwords", std::vector<std::string>()))
    stopwords.insert(comparable(word));
  return [=](std::span<const Tensor> inputs) {
    Shape shape = inputs[0].shape();
    require(shape.size() == 1 || (shape.size() == 2 && shape[0] == 1), "its input has the shape ",
            shape, ": expected one row");
    std::vector<std::string> kept;
    for (const std::string& text : inputs[0].strings()) {
      if (!stopwords.empty() && stopwords.contains(comparable(text))) continue;
      kept.push_back(action == "LOWER"   ? to_lower_case(text)
                     : action == "UPPER" ? to_upper_case(text)
                                         : text);
    }
    if (kept.empty() && inputs[0].size() > 0) kept.emplace_back();
    shape.back() = std::ssize(kept);
    return std::vector{Tensor::of_strings(std::move(kept), shape)};
  };
}

/// Codes tell strings apart, but only the texts have an order.
bool sorts_strings(const ir::Attributes& attributes, std::span<const DType> inputs) {
  const auto found = attributes.find("sorted");
  const auto* flag =
      found == attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return std::ranges::count(inputs, DType::string) != 0 && (flag == nullptr || *flag != 0);
}

std::vector<Tensor> find_unique(const Tensor& x, Shape shape, std::int64_t axis) {
  axis = normalize_axis(axis, std::ssize(shape));
  const std::int64_t length = shape[axis];
  const std::int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  std::vector<Pieces> slices(length);
  for (std::int64_t index = 0; const std::string& text : x.strings())
    slices[index++ / inner % length].emplace_back(text);
  std::map<Pieces, Shape> groups;
  for (std::int64_t index = 0; index < length; ++index) groups[slices[index]].push_back(index);

  Shape firsts;
  Shape inverse(length);
  Shape counts;
  for (const auto& [slice, members] : groups) {
    for (const std::int64_t member : members) inverse[member] = std::ssize(firsts);
    firsts.push_back(members.front());
    counts.push_back(std::ssize(members));
  }
  const std::int64_t count = shape[axis] = std::ssize(firsts);
  std::vector<std::string> texts(element_count(shape));
  for (std::int64_t index = 0; index < std::ssize(texts); ++index)
    texts[index] =
        slices[firsts[index / inner % count]][index / inner / count * inner + index % inner];
  return {Tensor::of_strings(std::move(texts), shape), integer_tensor(firsts, {count}),
          integer_tensor(inverse, {length}), integer_tensor(counts, {count})};
}

ir::HostFunction prepare_unique(const Call& call) {
  return [is_flat = !call.has("axis"), axis = call.integer("axis", 0)](std::span<const Tensor> x) {
    return find_unique(x[0], is_flat ? Shape{x[0].size()} : x[0].shape(), axis);
  };
}

[[maybe_unused]] const bool has_string_operators = ir::register_host_operators({
    {"StringConcat", [](const Call&) -> ir::HostFunction { return concatenate_strings; }},
    {"StringNormalizer", prepare_string_normalizer},
    {"StringSplit", prepare_string_split},
    {"Unique", prepare_unique, sorts_strings},
});

}  // namespace
}  // namespace syclone::ops
