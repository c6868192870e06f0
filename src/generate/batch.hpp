// The token loop, for sequences that go through a decoder together.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "generate/decoder.hpp"
#include "ops/kernels/sampling.hpp"
#include "syclone/generator.hpp"

namespace syclone::generate {

/// The caches of one sequence, for a later prompt that begins as it does.
struct Memory {
  std::weak_ptr<Decoder> decoder;
  Tokens prompt;
  Tokens tokens;  ///< Those that the caches hold.
  std::map<std::size_t, runtime::Cache> caches;
};

class Batch {
 public:
  /// Gives a decoder that serves sequences of a length.
  using Decoders = std::function<std::shared_ptr<Decoder>(std::int64_t length)>;

  /// It will give up to `count` tokens for each prompt. `options` must have a seed.
  Batch(std::vector<Tokens> prompts, GenerateOptions options, std::int64_t count, Decoders decoders,
        std::optional<Memory> memory);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() { drain(); }

  [[nodiscard]] std::size_t size() const { return sequences_.size(); }
  [[nodiscard]] bool is_exhausted() const { return given_ == count_; }
  [[nodiscard]] std::int64_t reused_tokens() const { return reused_; }
  [[nodiscard]] const Tensor& logits() const { return logits_; }

  /// The next token of each sequence.
  Tokens next();
  /// Ends it. Nothing unless it is a single sequence, of which the caches hold all that matters.
  std::optional<Memory> take_memory();

 private:
  struct Pending {
    std::vector<Tensor> results;
    std::int64_t length;
  };

  void recall(Memory memory);
  /// Takes the decoder for the sequences as they are, and fills its caches.
  void read_prompts();
  void upload_settings();
  Pending run(const Tensor& ids);
  /// Waits for the steps that are under way, and forgets them.
  void drain() noexcept;

  std::vector<Tokens> sequences_;  ///< Each prompt, with the tokens that `next` has given.
  GenerateOptions options_;
  std::int64_t count_;
  Decoders decoders_;
  std::shared_ptr<Decoder> decoder_;
  std::optional<Memory> memory_;
  std::int64_t prompt_length_;  ///< Of the longest.
  std::int64_t given_ = 0;
  std::int64_t reused_ = 0;
  std::int64_t length_ = 0;  ///< Of the caches, once the steps under way have ended.
  runtime::StepInputs inputs_;
  std::shared_ptr<const Controls> controls_;
  Tensor logits_;
  std::deque<Pending> pending_;
  bool is_spoilt_ = false;  ///< A step has failed.
};

}  // namespace syclone::generate
