// Choosing a token by its logit. A row is summarised chunk by chunk first, so that each question
// about the tokens above some threshold visits only the few chunks that have any.
#pragma once

#include <bit>
#include <limits>

#include "ops/kernels/function.hpp"
#include "ops/kernels/math.hpp"
#include "ops/kernels/run.hpp"

namespace syclone {

/// See `GenerateOptions`. It lies on the device, so that one plan serves all settings.
struct SamplingSettings {
  std::uint64_t seed = 0;
  std::int32_t prompt_end = 0;  ///< The length of the sequences when the first token is chosen.
  std::int32_t first_end = 0;   ///< While they are shorter than this, none is.
  std::int32_t top_k = 0;
  float temperature = 0;
  float top_p = 1;
  float penalty = 1;
  std::int64_t has_marks = 0;  ///< Else they are neither read nor written.
};

struct SamplingProblem {
  static constexpr int chunk = 32;
  static constexpr int ring = 4;  ///< How many steps' tokens `history` holds.
  static constexpr float infinity = std::numeric_limits<float>::infinity();

  /// The bits of a word's mark.
  enum Mark : std::uint8_t { seen = 1, suppressed = 2, suppressed_first = 4 };

  struct alignas(vector_bytes) Summary {
    float top;  ///< NaN if any score is.
    float least;
    float mass;  ///< Relative to `top`.
  };

  [[nodiscard]] bool is_due() const { return *length >= settings->first_end; }

  /// A chunk's logits after penalties, and minus infinity past the last word.
  [[nodiscard]] Floats<chunk> scores(int row, int index) const {
    const int first = row * words + index * chunk;
    const int count = words - index * chunk;
    Floats<chunk> x;
    visit_float(logits.type, [&]<class Stored>(Stored) {
      const Stored* const from = logits.as<Stored>() + first;
      if (count >= chunk && first % 8 == 0) {
        x = load_run<chunk>(from);
        return;
      }
      SYCLONE_UNROLL
      for (int lane = 0; lane < chunk; ++lane)
        x[lane] = lane < count ? convert<float>(from[lane]) : -infinity;
    });
    if (settings->has_marks == 0) return x;
    const int hidden = *length == settings->prompt_end ? suppressed | suppressed_first : suppressed;
    const float penalty = settings->penalty;
    SYCLONE_UNROLL
    for (int lane = 0; lane < chunk; ++lane) {
      const int mark = lane < count ? marks[first + lane] : 0;
      if ((mark & seen) != 0) x[lane] = x[lane] < 0 ? x[lane] * penalty : x[lane] / penalty;
      if ((mark & hidden) != 0) x[lane] = -infinity;
    }
    return x;
  }

  /// A score's probability, relative to that of `top`.
  [[nodiscard]] float weight(float score, float top) const {
    return score == -infinity ? 0
                              : apply_fusible(Fn::exp, (score - top) / settings->temperature, 0.0F);
  }

  Source logits;  ///< Dense [row, word], as are the marks.
  std::uint8_t* marks = nullptr;
  const SamplingSettings* settings = nullptr;
  const std::int64_t* length = nullptr;  ///< Of the sequences, without the new token.
  Summary* summaries = nullptr;          ///< [row, chunk]
  std::int64_t* next = nullptr;          ///< [row]
  std::int64_t* history = nullptr;       ///< [length % ring, row]
  std::int32_t rows = 0;
  std::int32_t words = 0;
  std::int32_t chunks = 0;
  std::int32_t* fault_flag = nullptr;
  std::int32_t fault = 0;
};

/// One row's choice, which all members of a team make together. A team has `rank()`, `size()` and
/// `fold(fn, value)`.
template <class Team>
class TokenChoice {
 public:
  TokenChoice(const SamplingProblem& problem, int row, const Team& team)
      : p_(problem), row_(row), team_(team) {}

  void run() {
    if (!p_.is_due()) return;
    top_ = fold(Fn::maximum, [](const Summary& summary, int) { return summary.top; });
    const bool is_finite = -infinity < top_ && top_ < infinity;
    const int token = !is_finite ? 0 : p_.settings->temperature == 0 ? likeliest() : draw();
    if (team_.rank() != 0) return;
    if (!is_finite) raise_flag(p_.fault_flag, p_.fault);
    p_.next[row_] = p_.history[*p_.length % SamplingProblem::ring * p_.rows + row_] = token;
    if (p_.settings->has_marks != 0) p_.marks[row_ * p_.words + token] |= SamplingProblem::seen;
  }

 private:
  using Summary = SamplingProblem::Summary;
  static constexpr int chunk = SamplingProblem::chunk;
  static constexpr float infinity = SamplingProblem::infinity;

  /// Integers in the order of the floats, so that a threshold has a successor and can be bisected.
  static std::int64_t key(float x) {
    const auto bits = std::bit_cast<std::int32_t>(x);
    return bits < 0 ? -std::int64_t{bits & 0x7FFFFFFF} : bits;
  }

  /// Calls `body(summary, index)` for this member's chunks.
  template <class Body>
  void for_own(const Body& body) const {
    for (int index = static_cast<int>(team_.rank()); index < p_.chunks;
         index += static_cast<int>(team_.size()))
      body(p_.summaries[row_ * p_.chunks + index], index);
  }

  /// `fn` is a sum or a maximum.
  template <class Term>
  [[nodiscard]] float fold(Fn fn, const Term& term) const {
    float total = fn == Fn::add ? 0 : -infinity;
    for_own([&](const Summary& summary, int index) {
      const float value = term(summary, index);
      total = fn == Fn::add ? total + value : greater(total, value);
    });
    return team_.fold(fn, total);
  }

  /// The first chunk with the greatest `term`.
  template <class Term>
  [[nodiscard]] int best_chunk(const Term& term) const {
    float best = -infinity;
    int place = 0;
    for_own([&](const Summary& summary, int index) {
      if (const float value = term(summary, index); value > best) {
        best = value;
        place = index;
      }
    });
    const bool wins = best == team_.fold(Fn::maximum, best);
    return static_cast<int>(team_.fold(Fn::minimum, wins ? static_cast<float>(place) : infinity));
  }

  template <class Term>
  [[nodiscard]] float sum_in_chunk(int index, std::int64_t least, const Term& term) const {
    const Floats<chunk> scores = p_.scores(row_, index);
    float sum = 0;
    SYCLONE_UNROLL
    for (int lane = 0; lane < chunk; ++lane)
      sum += key(scores[lane]) >= least ? term(scores[lane]) : 0;
    return sum;
  }

  /// The probability of a chunk's scores from the key `least` up, relative to the likeliest's.
  [[nodiscard]] float mass_of(const Summary& summary, int index, std::int64_t least) const {
    if (key(summary.top) < least) return 0;
    if (key(summary.least) >= least) return summary.mass * p_.weight(summary.top, top_);
    return sum_in_chunk(index, least, [&](float score) { return p_.weight(score, top_); });
  }

  [[nodiscard]] int likeliest() const {
    const int index = best_chunk([](const Summary& summary, int) { return summary.top; });
    const Floats<chunk> scores = p_.scores(row_, index);
    int first = 0;
    SYCLONE_UNROLL
    for (int lane = chunk - 1; lane >= 0; --lane) first = scores[lane] == top_ ? lane : first;
    return index * chunk + first;
  }

  /// A key that `count` scores reach, and more only if they tie.
  [[nodiscard]] std::int64_t threshold_of_top(float count) const {
    std::int64_t reached = key(-infinity);
    for (std::int64_t beyond = key(top_) + 1; beyond - reached > 1;) {
      const std::int64_t middle = reached + (beyond - reached) / 2;
      float found = fold(Fn::add, [&](const Summary& summary, int) {
        return key(summary.top) >= middle ? 1.0F : 0.0F;
      });
      if (found <= count) {
        found = fold(Fn::add, [&](const Summary& summary, int index) {
          return key(summary.top) < middle
                     ? 0
                     : sum_in_chunk(index, middle, [](float) { return 1.0F; });
        });
      }
      if (found == count) return middle;
      (found > count ? reached : beyond) = middle;
    }
    return reached;
  }

  /// Strictly between 0 and 1.
  [[nodiscard]] float uniform(int round, int index) const {
    const std::uint64_t stream =
        split_mix(split_mix(p_.settings->seed, row_), *p_.length - p_.settings->prompt_end);
    return (static_cast<float>(split_mix(split_mix(stream, round), index) >> 41) + 0.5F) * 0x1p-23F;
  }

  /// Draws from the scores above a threshold. A token that top-p leaves out raises the threshold
  /// past itself, which does not change the odds among the others.
  [[nodiscard]] int draw() const {
    const SamplingSettings& settings = *p_.settings;
    std::int64_t least = 0 < settings.top_k && settings.top_k < p_.words
                             ? threshold_of_top(static_cast<float>(settings.top_k))
                             : key(-infinity);
    float allowed = infinity;
    for (int round = 0;; ++round) {
      if (settings.top_p < 1) {
        const float mass = fold(Fn::add, [&](const Summary& summary, int index) {
          return mass_of(summary, index, least);
        });
        if (round == 0) allowed = settings.top_p * mass;
        if (round > 0 && (mass < allowed || mass == 0)) return drawn_;
      }
      // A race of exponential clocks picks a chunk by its probability.
      const int index = best_chunk([&](const Summary& summary, int at) {
        const float mass = mass_of(summary, at, least);
        return mass > 0 ? mass / -apply_fusible(Fn::log, uniform(round, at), 0.0F) : 0;
      });
      least = draw_in_chunk(index, least, uniform(round, p_.chunks)) + 1;
      if (settings.top_p >= 1) return drawn_;
    }
  }

  /// Sets `drawn_`, and gives the key of its score.
  std::int64_t draw_in_chunk(int index, std::int64_t least, float share) const {
    float left =
        share * sum_in_chunk(index, least, [&](float score) { return p_.weight(score, top_); });
    const Floats<chunk> scores = p_.scores(row_, index);
    float drawn = top_;
    SYCLONE_UNROLL
    for (int lane = 0; lane < chunk; ++lane) {
      const float weight = key(scores[lane]) >= least ? p_.weight(scores[lane], top_) : 0;
      if (weight > 0 && left >= 0) {
        drawn = scores[lane];
        drawn_ = index * chunk + lane;
      }
      left -= weight;
    }
    return key(drawn);
  }

  const SamplingProblem& p_;
  int row_;
  const Team& team_;
  float top_ = 0;
  mutable int drawn_ = 0;
};

}  // namespace syclone
