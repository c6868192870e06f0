// The public generator: checks what callers give, and sorts their prompts into batches.
#include "syclone/generator.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <random>
#include <ranges>

#include "core/fork.hpp"
#include "core/interrupt.hpp"
#include "device/registry.hpp"
#include "generate/batch.hpp"

namespace syclone {
namespace {

void check_tokens(const Tokens& tokens, std::int64_t vocabulary, std::string_view what) {
  for (const std::int64_t token : tokens)
    require(0 <= token && token < vocabulary, what, " has the token ", token, ": expected 0 to ",
            vocabulary - 1);
}

void check_options(const GenerateOptions& options, std::size_t prompts, std::int64_t vocabulary) {
  require(options.max_new_tokens >= 0, "max_new_tokens is ", options.max_new_tokens,
          ": expected 0 or more");
  require(
      options.temperature == 0 || (options.temperature > 0 && std::isnormal(options.temperature)),
      "temperature is ", significant(options.temperature), ": expected 0, or a positive number");
  require(options.top_k >= 0, "top_k is ", options.top_k, ": expected a positive number");
  require(0 < options.top_p && options.top_p <= 1, "top_p is ", significant(options.top_p),
          ": expected above 0, and at most 1");
  require(options.repetition_penalty > 0 && std::isnormal(options.repetition_penalty),
          "repetition_penalty is ", significant(options.repetition_penalty),
          ": expected a positive number");
  check_tokens(options.suppress, vocabulary, "suppress");
  check_tokens(options.suppress_first, vocabulary, "suppress_first");
  for (const auto& [name, tensor] : options.context) {
    require(!tensor.shape().empty() && std::cmp_equal(tensor.shape()[0], prompts), "the context '",
            name, "' has the shape ", tensor.shape(), ": expected a row for each of ", prompts,
            " prompts");
  }
}

Tensor row_of(const Tensor& whole, std::size_t row) {
  whole.wait();
  Shape shape = whole.shape();
  shape[0] = 1;
  const std::int64_t offset =
      static_cast<std::int64_t>(row) * whole.strides()[0] * size_of(whole.dtype());
  return {{std::make_shared<Tensor>(whole), whole.data<std::byte>() + offset},
          whole.dtype(),
          shape,
          whole.device(),
          whole.strides()};
}

}  // namespace

struct Generator::Parts {
  Parts(std::shared_ptr<const ir::Model> given, const SessionOptions& options,
        std::int64_t max_length)
      : model(std::move(given)),
        info(find_device(options.device)),
        settings(runtime::settings_for(options)),
        max_length(max_length == 0 ? max_elements : std::min(max_length, max_elements)),
        vocabulary(decoder_for(1)->step().vocabulary) {}

  std::shared_ptr<generate::Decoder> decoder_for(std::int64_t length) {
    if (decoder && decoder->serves(length)) return decoder;
    return decoder = failing_as(ErrorKind::model, [&] {
             return std::make_shared<generate::Decoder>(model, length, open_device(info.id),
                                                        settings);
           });
  }

  Mutex mutex;
  std::shared_ptr<const ir::Model> model;
  DeviceInfo info;
  runtime::Settings settings;
  std::shared_ptr<generate::Decoder> decoder;
  std::optional<generate::Memory> memory;
  std::int64_t max_length;
  std::int64_t vocabulary;
};

struct Generation::Parts {
  Parts(std::shared_ptr<Generator::Parts> generator, const GenerateOptions& options,
        std::size_t sequences)
      : generator(std::move(generator)),
        stop(options.stop),
        poll(options.poll),
        has_ended(sequences) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  ~Parts() {
    const std::scoped_lock lock(generator->mutex);
    retire();
  }

  /// Hands the cache to the generator.
  void retire() {
    if (batches.size() == 1 && !has_failed) {
      if (auto memory = batches.front().take_memory()) generator->memory = std::move(memory);
    }
    batches.clear();
  }

  std::shared_ptr<Generator::Parts> generator;
  Tokens stop;
  std::function<void()> poll;
  std::vector<bool> has_ended;
  std::list<generate::Batch> batches;
  Tensor logits;
  std::int64_t reused_tokens = 0;
  bool has_failed = false;
};

Generation::Generation(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::vector<std::optional<std::int64_t>> Generation::next() {
  Parts& p = *parts_;
  check_not_inherited(p.generator->info.id);
  const std::scoped_lock lock(p.generator->mutex);
  const InterruptScope interruptible(p.poll);
  require(!std::exchange(p.has_failed, true), "the generation has failed, or was interrupted");

  std::vector<std::optional<std::int64_t>> tokens(p.has_ended.size());
  for (std::size_t first = 0; generate::Batch& batch : p.batches) {
    const std::size_t start = std::exchange(first, first + batch.size());
    const auto rows = std::views::iota(start, first);
    if (batch.is_exhausted() ||
        std::ranges::all_of(rows, [&](std::size_t row) -> bool { return p.has_ended[row]; }))
      continue;
    const Tokens chosen = failing_as(ErrorKind::input, [&] { return batch.next(); });
    p.reused_tokens = batch.reused_tokens();
    if (p.logits.size() > 0)
      std::copy_n(batch.logits().data<float>(), batch.logits().size(),
                  p.logits.data<float>() + start * p.generator->vocabulary);
    for (const std::size_t row : rows) {
      if (std::ranges::count(p.stop, chosen[row - start]) != 0) p.has_ended[row] = true;
      if (!p.has_ended[row]) tokens[row] = chosen[row - start];
    }
  }
  p.has_failed = false;
  if (std::ranges::any_of(tokens, [](const auto& token) { return token.has_value(); }))
    return tokens;
  p.retire();
  return {};
}

void Generation::end(std::size_t sequence) {
  const std::scoped_lock lock(parts_->generator->mutex);
  require<InputError>(sequence < parts_->has_ended.size(), "there is no sequence ", sequence);
  parts_->has_ended[sequence] = true;
}

Tensor Generation::logits() const {
  const std::scoped_lock lock(parts_->generator->mutex);
  require<InputError>(parts_->logits.size() > 0, "the logits are kept only with keeps_logits");
  return copy_to(parts_->logits, DeviceId{});
}

std::int64_t Generation::reused_tokens() const { return parts_->reused_tokens; }

Generator::Generator(const Graph& decoder, const SessionOptions& options, std::int64_t max_length) {
  require(max_length >= 0, "max_length is ", max_length, ": expected a positive number");
  parts_ = std::make_shared<Parts>(decoder.model_, options, max_length);
}

const DeviceInfo& Generator::device() const { return parts_->info; }
std::int64_t Generator::vocabulary() const { return parts_->vocabulary; }

Generation Generator::start(const std::vector<Tokens>& prompts,
                            const GenerateOptions& options) const {
  Parts& p = *parts_;
  check_not_inherited(p.info.id);
  failing_as(ErrorKind::input, [&] {
    check_options(options, prompts.size(), p.vocabulary);
    for (const Tokens& prompt : prompts) {
      require(!prompt.empty(), "a prompt has no tokens");
      require(std::ssize(prompt) < p.max_length, "a prompt of ", prompt.size(),
              " tokens leaves no room in the context of ", p.max_length);
      check_tokens(prompt, p.vocabulary, "a prompt");
    }
  });
  auto generation = std::make_unique<Generation::Parts>(parts_, options, prompts.size());
  if (prompts.empty()) return Generation(std::move(generation));
  if (options.keeps_logits) {
    const Tensor& logits = generation->logits =
        Tensor::empty(DType::float32, {std::ssize(prompts), p.vocabulary});
    std::fill_n(logits.data<float>(), logits.size(), 0.0F);
  }

  const std::scoped_lock lock(p.mutex);
  GenerateOptions seeded = options;
  if (std::random_device source; !seeded.seed)
    seeded.seed = std::uint64_t{source()} << 32 | source();
  const auto count_for = [&](const Tokens& prompt) {
    return std::min(options.max_new_tokens, p.max_length - std::ssize(prompt));
  };
  const auto decoders = [&p](std::int64_t length) { return p.decoder_for(length); };
  const auto [shortest, longest] = std::ranges::minmax_element(prompts, {}, &Tokens::size);
  const bool go_together =
      p.decoder->step().takes_batches &&
      (shortest->size() == longest->size() ||
       (p.decoder->takes_unequal_lengths() && count_for(*shortest) == count_for(*longest) &&
        p.decoder->serves(std::ssize(*shortest)) &&
        p.decoder->serves(std::ssize(*longest) + count_for(*longest))));
  if (go_together || prompts.size() == 1) {
    generation->batches.emplace_back(
        prompts, seeded, count_for(*longest), decoders,
        prompts.size() == 1 ? std::exchange(p.memory, std::nullopt) : std::nullopt);
    return Generation(std::move(generation));
  }
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    GenerateOptions own = seeded;
    own.seed = split_mix(*seeded.seed, row);
    for (auto& [name, tensor] : own.context) tensor = row_of(tensor, row);
    generation->batches.emplace_back(std::vector<Tokens>{prompts[row]}, own,
                                     count_for(prompts[row]), decoders, std::nullopt);
  }
  return Generation(std::move(generation));
}

std::vector<Tokens> Generator::generate(const std::vector<Tokens>& prompts,
                                        const GenerateOptions& options) const {
  std::vector<Tokens> results(prompts.size());
  Generation generation = start(prompts, options);
  for (auto tokens = generation.next(); !tokens.empty(); tokens = generation.next()) {
    for (std::size_t row = 0; row < tokens.size(); ++row) {
      if (const auto token = tokens[row]) results[row].push_back(*token);
    }
    if (options.poll) options.poll();
  }
  return results;
}

}  // namespace syclone
