#include "generate/batch.hpp"

#include <algorithm>
#include <bit>

#include "core/interrupt.hpp"
#include "runtime/exec/transfer.hpp"

namespace syclone::generate {
namespace {

/// A step runs while the host deals with the token of the one before.
constexpr std::size_t steps_ahead = 2;
static_assert(steps_ahead < SamplingProblem::ring);

/// The most tokens of all prompts that one step reads. More would only take memory, and on a CPU
/// push a layer's values out of the cache.
std::int64_t chunk_tokens(const Device& device) { return device.is_host() ? 256 : 2048; }

template <class T, class Element>
Tensor tabulate(DType dtype, std::int64_t rows, std::int64_t columns, const Element& element) {
  Tensor tensor = Tensor::empty(dtype, {rows, columns});
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      tensor.data<T>()[row * columns + column] = element(row, column);
  }
  return tensor;
}

}  // namespace

Batch::Batch(std::vector<Tokens> prompts, GenerateOptions options, std::int64_t count,
             Decoders decoders, std::optional<Memory> memory)
    : sequences_(std::move(prompts)),
      options_(std::move(options)),
      count_(count),
      decoders_(std::move(decoders)),
      memory_(std::move(memory)),
      prompt_length_(std::ssize(std::ranges::max(sequences_, {}, &Tokens::size))) {}

void Batch::drain() noexcept {
  for (; !pending_.empty(); pending_.pop_front()) {
    try {
      pending_.front().results.front().wait();
    } catch (const Error&) {  // Nobody asks for that step's token.
      is_spoilt_ = true;
    }
  }
}

void Batch::recall(Memory memory) {
  const Tokens& prompt = sequences_.front();
  if (memory.decoder.lock() != decoder_) return;
  const auto common = std::ranges::mismatch(prompt, memory.tokens).in1 - prompt.begin();
  // The same call must give the same bits, which a step of another size or capacity need not.
  reused_ = length_ = memory.prompt == prompt ? 0 : std::min(common, std::ssize(prompt) - 1);
  const runtime::Cache& first = memory.caches.begin()->second;
  if (reused_ == 0 && std::cmp_not_equal(first.buffer.shape()[first.axis],
                                         std::bit_ceil<std::uint64_t>(inputs_.least_capacity)))
    return;
  inputs_.caches = std::move(memory.caches);
  for (auto& [input, cache] : inputs_.caches) cache.length = reused_;
}

void Batch::upload_settings() {
  using Mark = SamplingProblem::Mark;
  const std::int64_t words = decoder_->step().vocabulary;
  SamplingSettings settings{.seed = options_.seed.value(),
                            .prompt_end = to_int32(prompt_length_),
                            .first_end = to_int32(prompt_length_ + given_),
                            .top_k = to_int32(std::min(options_.top_k, words)),
                            .temperature = options_.temperature,
                            .top_p = options_.top_p,
                            .penalty = options_.repetition_penalty,
                            .has_marks = options_.repetition_penalty != 1 ||
                                         !options_.suppress.empty() ||
                                         !options_.suppress_first.empty()};
  decoder_->upload(controls_->settings, &settings);
  if (settings.has_marks == 0) return;
  std::vector<std::uint8_t> bits(controls_->marks.size());
  for (auto row = bits.begin(); const Tokens& sequence : sequences_) {
    for (const std::int64_t token : sequence) row[token] |= Mark::seen;
    for (const std::int64_t token : options_.suppress) row[token] |= Mark::suppressed;
    for (const std::int64_t token : options_.suppress_first) row[token] |= Mark::suppressed_first;
    row += words;
  }
  decoder_->upload(controls_->marks, bits.data());
}

Batch::Pending Batch::run(const Tensor& ids) {
  inputs_.tensors[StepGraph::ids] = ids;
  const std::int64_t length = length_ + ids.shape()[1];
  Pending step{
      decoder_->run(inputs_, controls_->history, options_.keeps_logits && length >= prompt_length_),
      length};
  length_ = length;
  return step;
}

void Batch::read_prompts() {
  const std::int64_t batch = std::ssize(sequences_);
  const std::int64_t longest = prompt_length_ + given_;
  decoder_ = decoders_(longest);

  const StepGraph& step = decoder_->step();
  controls_ = decoder_->controls(batch);
  inputs_ = decoder_->begin(*controls_, options_.context);
  inputs_.least_capacity = longest + std::min<std::int64_t>(count_, 256);
  length_ = 0;
  if (auto memory = std::exchange(memory_, std::nullopt)) recall(*std::move(memory));

  const auto padding = [&](std::int64_t row) { return longest - std::ssize(sequences_[row]); };
  const auto upload_padding = [&](const Tensor& to, bool is_padded) {
    Tokens counts(batch);
    for (std::int64_t row = 0; is_padded && row < batch; ++row) counts[row] = padding(row);
    decoder_->upload(to, counts.data());
  };
  upload_settings();
  upload_padding(controls_->leading, !step.pads_behind);
  upload_padding(controls_->trailing, false);

  // With padding behind, the sequences' last tokens lie apart, so they get a step of their own.
  const bool is_ragged =
      step.pads_behind && std::ranges::any_of(sequences_, [&](const Tokens& own) {
        return std::ssize(own) != longest;
      });
  const std::int64_t end = longest - (is_ragged ? 1 : 0);
  const std::int64_t chunk =
      step.takes_many_tokens ? std::max<std::int64_t>(chunk_tokens(decoder_->device()) / batch, 1)
                             : 1;
  while (length_ < end) {
    const std::int64_t chunks = ceil_div(end - length_, chunk);
    const Tensor ids = tabulate<std::int64_t>(
        DType::int64, batch,
        chunks == 2 ? ceil_div(end - length_, 2) : std::min(chunk, end - length_),
        [&](std::int64_t row, std::int64_t column) {
          const Tokens& own = sequences_[row];
          return own[std::clamp<std::int64_t>(
              length_ + column - (step.pads_behind ? 0 : padding(row)), 0, std::ssize(own) - 1)];
        });
    pending_.push_back(run(ids));
    // An interruption should not have to wait for a whole long prompt.
    for (; pending_.size() > (length_ == end && is_ragged ? 0U : 1U); pending_.pop_front())
      pending_.front().results.front().wait();
    poll_interrupt();
  }
  if (!is_ragged) return;
  upload_padding(controls_->trailing, true);
  pending_.push_back(
      run(tabulate<std::int64_t>(DType::int64, batch, 1, [&](std::int64_t row, std::int64_t) {
        return sequences_[row].back();
      })));
}

Tokens Batch::next() {
  if (pending_.empty() && (!decoder_ || !decoder_->serves(length_ + 1))) read_prompts();
  const auto wants_another = [&] {
    if (pending_.empty()) return true;
    const bool is_under_way = pending_.back().results.front().producer() != nullptr;
    return is_under_way && pending_.size() < steps_ahead &&
           given_ + std::ssize(pending_) < count_ && decoder_->serves(length_ + 1);
  };
  while (wants_another()) pending_.push_back(run(controls_->next));

  const Pending step = pending_.front();
  step.results.front().wait();
  pending_.pop_front();
  const std::int64_t* const chosen = controls_->history.data<std::int64_t>() +
                                     step.length % SamplingProblem::ring * std::ssize(sequences_);
  Tokens tokens(chosen, chosen + std::ssize(sequences_));
  // A later step that fails overwrites the whole history.
  if (std::ranges::min(tokens) < 0) pending_.back().results.front().wait();
  if (options_.keeps_logits)
    runtime::copy_into(step.results[1],
                       logits_ = Tensor::empty(DType::float32, step.results[1].shape()));
  for (auto token = tokens.begin(); Tokens& sequence : sequences_) sequence.push_back(*token++);
  ++given_;
  return tokens;
}

std::optional<Memory> Batch::take_memory() {
  drain();
  count_ = given_;
  if (is_spoilt_ || size() != 1 || inputs_.caches.empty() || !options_.context.empty() ||
      !decoder_->has_only_caches())
    return std::nullopt;
  const Tokens& sequence = sequences_.front();
  return Memory{decoder_,
                {sequence.begin(), sequence.begin() + prompt_length_},
                {sequence.begin(), sequence.begin() + std::min(length_, std::ssize(sequence))},
                std::move(inputs_.caches)};
}

}  // namespace syclone::generate
