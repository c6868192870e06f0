#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "syclone/graph.hpp"
#include "syclone/session.hpp"

namespace syclone {

using Tokens = std::vector<std::int64_t>;

struct GenerateOptions {
  std::int64_t max_new_tokens = 64;
  /// Zero picks the likeliest token. Otherwise one is drawn from the `top_k` likeliest (zero means
  /// all), and of those from the fewest that have `top_p` of the probability.
  float temperature = 0;
  std::int64_t top_k = 0;
  float top_p = 1;
  /// Divides the positive logits, and multiplies the negative ones, of tokens that have occurred.
  float repetition_penalty = 1;
  std::optional<std::uint64_t> seed{};  ///< Without one, each call draws differently.
  Tokens stop{};                        ///< Each ends a sequence, and is left out of it.
  Tokens suppress{};                    ///< Are never chosen.
  Tokens suppress_first{};              ///< Are not chosen right after the prompt.
  /// The decoder's other inputs, such as "encoder_hidden_states", with a row for each prompt.
  Tensors context{};
  /// Makes `Generation::logits` available.
  bool keeps_logits = false;
  std::function<void()> poll{};  ///< As in `RunOptions`.
};

/// Sequences that are being continued, a token at a time.
class Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// Each sequence's next token, or none for one that has ended. Empty once all have.
  std::vector<std::optional<std::int64_t>> next();
  /// Ends one sequence before its time.
  void end(std::size_t sequence);
  /// What the latest tokens were chosen by: float32 [sequence, word], on the host.
  [[nodiscard]] Tensor logits() const;
  /// How many tokens of the prompt were still in the cache.
  [[nodiscard]] std::int64_t reused_tokens() const;

 private:
  friend class Generator;
  struct Parts;
  explicit Generation(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

/// Continues sequences of tokens with a decoder that has a cache. Any number of threads may use it,
/// and take turns. It keeps the cache of the latest single prompt, for a later one that begins
/// alike.
class Generator {
 public:
  /// No sequence grows past `max_length` tokens, its prompt included. Zero sets no limit.
  explicit Generator(const Graph& decoder, const SessionOptions& options = {},
                     std::int64_t max_length = 0);

  [[nodiscard]] const DeviceInfo& device() const;
  /// How many words the logits have.
  [[nodiscard]] std::int64_t vocabulary() const;

  /// The new tokens of each prompt. Prompts may differ in length.
  [[nodiscard]] std::vector<Tokens> generate(const std::vector<Tokens>& prompts,
                                             const GenerateOptions& options = {}) const;
  /// The same, for a caller that wants the tokens as they come.
  [[nodiscard]] Generation start(const std::vector<Tokens>& prompts,
                                 const GenerateOptions& options = {}) const;

 private:
  friend class Generation;
  struct Parts;

  std::shared_ptr<Parts> parts_;
};

}  // namespace syclone
