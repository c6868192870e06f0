// The operators with regular expressions, which are RE2's, and so match in linear time.
#include <re2/re2.h>

#include "ops/build.hpp"
#include "ops/text/unicode.hpp"

namespace syclone::ops {
namespace {

using Regex = std::shared_ptr<const RE2>;

Regex compile_regex(const std::string& pattern, bool takes_longest) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(takes_longest);
  auto regex = std::make_shared<const RE2>(pattern, options);
  require(regex->ok(), "the pattern '", pattern, "' is not valid: ", regex->error());
  return regex;
}

ir::HostFunction prepare_full_match(const Call& call) {
  return [regex = compile_regex(call.get<std::string>("pattern"), false)](
             std::span<const Tensor> inputs) {
    const Tensor matches = Tensor::empty(DType::boolean, inputs[0].shape());
    std::ranges::transform(inputs[0].strings(), matches.data<bool>(),
                           [&](const std::string& text) { return RE2::FullMatch(text, *regex); });
    return std::vector{matches};
  };
}

/// Tokens are the matches of an expression, what lies between separators, or single characters.
class Tokenizer {
 public:
  explicit Tokenizer(const Call& call)
      : filler_(call.get<std::string>("pad_value")),
        shortest_(call.get<std::int64_t>("mincharnum")),
        marks_ends_(call.flag("mark")) {
    require(shortest_ > 0, "mincharnum is ", shortest_, ": expected a positive number");
    const std::string expression = call.get("tokenexp", std::string());
    const auto separators = call.get("separators", std::vector<std::string>());
    require(!separators.empty() || !expression.empty(), "it needs separators or a tokenexp");
    if (separators.empty() && expression != ".") tokens_ = compile_regex(expression, true);
    if (separators == std::vector<std::string>{""}) return;
    for (const std::string& separator : separators)
      separators_.push_back(compile_regex(separator, true));
  }

  std::vector<Tensor> operator()(std::span<const Tensor> inputs) const {
    require(inputs.size() == 1, "it takes one input");
    std::vector<Pieces> rows;
    for (const std::string& text : inputs[0].strings()) rows.push_back(tokenize(text));
    if (marks_ends_ && !std::ranges::all_of(rows, &Pieces::empty)) {
      for (Pieces& row : rows) {
        row.insert(row.begin(), "\x02");
        row.emplace_back("\x03");
      }
    }
    return {pad_pieces(rows, inputs[0].shape(), filler_)};
  }

 private:
  [[nodiscard]] Pieces tokenize(std::string_view text) const {
    count_characters(text);  // RE2 would pass over what is not UTF-8.
    if (tokens_) return matches_in(text);
    if (separators_.empty()) return characters_in(text);
    Pieces pieces{text};
    for (const Regex& separator : separators_) {
      for (const std::string_view piece : std::exchange(pieces, {}))
        split(piece, *separator, pieces);
    }
    return pieces;
  }

  [[nodiscard]] Pieces characters_in(std::string_view text) const {
    Pieces pieces;
    for (std::size_t start = 0; start < text.size(); start += pieces.back().size())
      pieces.push_back(text.substr(start, after_character(text, start) - start));
    return shortest_ == 1 ? pieces : Pieces();
  }

  [[nodiscard]] Pieces matches_in(std::string_view text) const {
    Pieces pieces;
    std::string_view match;
    for (std::size_t start = 0; find(*tokens_, text, start, match);) {
      start = match.data() - text.data();
      const bool is_token = count_characters(match) >= shortest_;
      if (is_token) pieces.push_back(match);
      start = is_token ? start + match.size() : after_character(text, start);
    }
    return pieces;
  }

  void split(std::string_view text, const RE2& separator, Pieces& pieces) const {
    const auto add = [&](std::string_view piece) {
      if (count_characters(piece) >= shortest_) pieces.push_back(piece);
    };
    std::size_t start = 0;
    for (std::string_view match; find(separator, text, start, match);) {
      const std::size_t end = match.data() - text.data();
      add(text.substr(start, end - start));
      start = match.empty() ? after_character(text, end) : end + match.size();
    }
    if (start < text.size()) add(text.substr(start));
  }

  static bool find(const RE2& regex, std::string_view text, std::size_t start,
                   std::string_view& match) {
    return start < text.size() && regex.Match(text, start, text.size(), RE2::UNANCHORED, &match, 1);
  }

  static std::size_t after_character(std::string_view text, std::size_t start) {
    std::string_view rest = text.substr(start);
    if (!rest.empty()) take_character(rest);
    return text.size() - rest.size();
  }

  std::string filler_;
  std::int64_t shortest_;
  bool marks_ends_;
  Regex tokens_;
  std::vector<Regex> separators_;
};

[[maybe_unused]] const bool has_pattern_operators = ir::register_host_operators({
    {"RegexFullMatch", prepare_full_match},
    {"com.microsoft.Tokenizer",
     [](const Call& call) -> ir::HostFunction { return Tokenizer(call); }},
});

}  // namespace
}  // namespace syclone::ops
