// From tokens to features: counts of n-grams, and hashes.
#include <absl/container/flat_hash_map.h>

#include <bit>
#include <cstring>

#include "core/checksum.hpp"
#include "core/interrupt.hpp"
#include "core/scalar.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

/// Holds the pool's n-grams in a trie, whose root is node 0.
class NgramCounter {
 public:
  explicit NgramCounter(const Call& call)
      : counts_once_(choice(call, "mode", {"TF", "IDF", "TFIDF"}) == "IDF"),
        shortest_(call.get<std::int64_t>("min_gram_length")),
        longest_(call.get<std::int64_t>("max_gram_length")),
        most_skips_(call.get<std::int64_t>("max_skip_count")) {
    require(0 < shortest_ && shortest_ <= longest_ && most_skips_ >= 0,
            "its lengths of n-grams, or its skips, are out of range");
    Shape pool = call.get("pool_int64s", Shape());
    const auto words = call.get("pool_strings", std::vector<std::string>());
    require(pool.empty() != words.empty(), "it needs either pool_int64s or pool_strings");
    for (const std::string& word : words)
      pool.push_back(word_ids_.try_emplace(word, word_ids_.size()).first->second);

    const auto& indexes = call.get<Shape>("ngram_indexes");
    require(!indexes.empty() && std::ranges::min(indexes) >= 0 &&
                std::ranges::max(indexes) < max_elements,
            "ngram_indexes is empty or out of range");
    width_ = std::ranges::max(indexes) + 1;
    std::vector<float> weights = call.get("weights", std::vector<float>());
    if (weights.empty() || call.get<std::string>("mode") == "TF") weights.assign(indexes.size(), 1);
    require(weights.size() == indexes.size(), "it has ", weights.size(), " weights for ",
            indexes.size(), " n-grams");
    Shape starts = call.get<Shape>("ngram_counts");
    starts.push_back(std::ssize(pool));
    require(starts.front() >= 0 && std::ranges::is_sorted(starts),
            "ngram_counts does not fit the pool");
    std::size_t index = 0;
    for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
      for (std::int64_t first = starts[length - 1]; first < starts[length]; first += length) {
        require(first + length <= starts[length] && index < indexes.size(),
                "ngram_counts and ngram_indexes do not fit the pool");
        insert(std::span(pool).subspan(first, length), {indexes[index], weights[index]});
        ++index;
      }
    }
  }

  std::vector<Tensor> operator()(std::span<const Tensor> inputs) const {
    Shape shape = inputs[0].shape();
    require(shape.size() == 1 || shape.size() == 2, "its input has the shape ", shape,
            ": expected one or two axes");
    const Shape tokens = tokens_in(inputs[0]);
    const std::int64_t length = std::exchange(shape.back(), width_);
    const Tensor counts = Tensor::empty(DType::float32, shape);
    std::fill_n(counts.data<float>(), counts.size(), 0.0F);
    for (std::int64_t row = 0; row < counts.size() / width_; ++row)
      count(std::span(tokens).subspan(row * length, length), counts.data<float>() + row * width_);
    return {counts};
  }

 private:
  /// What the n-gram that ends in a node adds to the result, if it is in the pool.
  struct Term {
    std::int64_t column = -1;
    float weight = 0;
  };

  void insert(std::span<const std::int64_t> ngram, Term term) {
    std::int64_t node = 0;
    for (const std::int64_t token : ngram)
      node = children_.try_emplace({node, token}, children_.size() + 1).first->second;
    terms_.resize(children_.size() + 1);
    require(std::exchange(terms_[node], term).column < 0, "its pool holds an n-gram twice");
  }

  [[nodiscard]] Shape tokens_in(const Tensor& x) const {
    Shape tokens(x.size());
    if (word_ids_.empty()) {
      require(is_integer(x.dtype()), "its input is ", x.dtype(), ", but its pool holds integers");
      for (std::int64_t index = 0; std::int64_t& token : tokens)
        token = Source{x.data(), x.dtype()}.load<std::int64_t>(index++);
    } else {
      std::ranges::transform(x.strings(), tokens.begin(), [&](const std::string& word) {
        const auto found = word_ids_.find(word);
        return found == word_ids_.end() ? -1 : found->second;
      });
    }
    return tokens;
  }

  void count(std::span<const std::int64_t> tokens, float* counts) const {
    const std::int64_t size = std::ssize(tokens);
    for (std::int64_t step = 1; step - 1 <= most_skips_ && step <= size; ++step, poll_interrupt()) {
      // A single token is the same whatever is skipped, and counts once.
      const std::int64_t shortest = std::max<std::int64_t>(shortest_, step > 1 ? 2 : 1);
      for (std::int64_t first = 0; first < size; ++first) {
        std::int64_t node = 0;
        for (std::int64_t at = first, length = 1; at < size && length <= longest_;
             at += step, ++length) {
          const auto child = children_.find({node, tokens[at]});
          if (child == children_.end()) break;
          node = child->second;
          if (const auto [column, weight] = terms_[node]; length >= shortest && column >= 0)
            counts[column] = counts_once_ ? weight : counts[column] + weight;
        }
      }
    }
  }

  bool counts_once_;
  std::int64_t shortest_;
  std::int64_t longest_;
  std::int64_t most_skips_;
  std::int64_t width_;
  absl::flat_hash_map<std::string, std::int64_t> word_ids_;
  absl::flat_hash_map<std::pair<std::int64_t, std::int64_t>, std::int64_t> children_;
  std::vector<Term> terms_;
};

/// Appleby's MurmurHash3 for 32 bits.
std::uint32_t murmur_hash(std::string_view bytes, std::uint32_t hash) {
  for (std::size_t start = 0; start < bytes.size(); start += 4) {
    const std::string_view block = bytes.substr(start, 4);
    std::uint32_t word = 0;
    std::memcpy(&word, block.data(), block.size());
    hash ^= std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
    if (block.size() == 4) hash = std::rotl(hash, 13) * 5 + 0xE6546B64;
  }
  hash ^= static_cast<std::uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

ir::HostFunction prepare_murmur_hash(const Call& call) {
  return [type = call.flag("positive", true) ? DType::uint32 : DType::int32,
          seed =
              static_cast<std::uint32_t>(call.integer("seed", 0))](std::span<const Tensor> inputs) {
    require(inputs.size() == 1, "it takes one input");
    const Tensor& x = inputs[0];
    const Tensor hashes = Tensor::empty(type, x.shape());
    const std::string_view bytes = bytes_of(x);
    const int size = size_of(x.dtype());
    for (std::int64_t index = 0;
         std::uint32_t& hash : std::span(hashes.data<std::uint32_t>(), x.size())) {
      hash = murmur_hash(
          x.dtype() == DType::string ? x.strings()[index] : bytes.substr(index * size, size), seed);
      ++index;
    }
    return std::vector{hashes};
  };
}

[[maybe_unused]] const bool has_counting_operators = ir::register_host_operators({
    {"TfIdfVectorizer", [](const Call& call) -> ir::HostFunction { return NgramCounter(call); }},
    {"com.microsoft.MurmurHash3", prepare_murmur_hash},
});

}  // namespace
}  // namespace syclone::ops
