// One direction of a recurrent layer, forwards and backwards through time.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "ops/kernels/function.hpp"
#include "syclone/dtype.hpp"

namespace syclone {

struct GateFunction {
  /// The fused kernels have the first three.
  enum class Kind : std::uint8_t {
    sigmoid,
    tanh,
    relu,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus,
  };

  Kind kind = Kind::sigmoid;
  float alpha = 0;
  float beta = 0;

  [[nodiscard]] bool is_common() const { return kind <= Kind::relu; }

  template <bool IsCommon, class T>
  [[nodiscard]] T at(T x) const {
    if (kind == Kind::sigmoid) return logistic(x);
    if (kind == Kind::tanh) return math::tanh(x);
    if (IsCommon || kind == Kind::relu) return greater(x, T{0});
    switch (kind) {
      case Kind::affine: return alpha * x + beta;
      case Kind::leaky_relu: return x < 0 ? alpha * x : x;
      case Kind::thresholded_relu: return x > alpha ? x : 0;
      case Kind::scaled_tanh: return alpha * math::tanh(beta * x);
      case Kind::hard_sigmoid: return lesser(greater(alpha * x + beta, T{0}), T{1});
      case Kind::elu: return x < 0 ? alpha * math::expm1(x) : x;
      case Kind::softsign: return x / (1 + math::fabs(x));
      default: return greater(x, T{0}) + math::log1p(math::exp(-math::fabs(x)));
    }
  }

  /// At `x`, where its value is `y`.
  template <bool IsCommon, class T>
  [[nodiscard]] T slope(T x, T y) const {
    if (kind == Kind::sigmoid) return y * (1 - y);
    if (kind == Kind::tanh) return 1 - y * y;
    if (IsCommon || kind == Kind::relu) return x > 0 ? 1 : 0;
    switch (kind) {
      case Kind::affine: return alpha;
      case Kind::leaky_relu: return x < 0 ? alpha : 1;
      case Kind::thresholded_relu: return x > alpha ? 1 : 0;
      case Kind::scaled_tanh: return alpha == 0 ? 0 : beta * (alpha - y * y / alpha);
      case Kind::hard_sigmoid: return y * (1 - y) > 0 ? alpha : 0;
      case Kind::elu: return x < 0 ? y + alpha : 1;
      case Kind::softsign: return 1 / ((1 + math::fabs(x)) * (1 + math::fabs(x)));
      default: return logistic(x);
    }
  }
};

struct CellRule {
  enum class Kind : std::uint8_t {
    plain,
    lstm,
    projected_lstm,   ///< A second product turns its output into the state.
    gru,              ///< The reset gate scales the product of the state.
    gru_reset_first,  ///< It scales the state, which a second product then takes.
  };

  Kind kind = Kind::plain;
  std::array<GateFunction, 3> functions{};
  float clip = std::numeric_limits<float>::infinity();
  bool couples_forget_gate = false;
  bool backwards = false;

  [[nodiscard]] bool has_memory() const {
    return kind == Kind::lstm || kind == Kind::projected_lstm;
  }
  [[nodiscard]] bool has_inner() const {
    return kind == Kind::projected_lstm || kind == Kind::gru_reset_first;
  }
  [[nodiscard]] int gates() const { return kind == Kind::plain ? 1 : has_memory() ? 4 : 3; }
  [[nodiscard]] int taped() const { return kind == Kind::gru ? 4 : gates(); }
};

/// A product, and what is done to each unit's sums. A step has one phase or two.
enum class Phase : std::uint8_t {
  plain,
  lstm,
  gru,
  project,
  gru_gates,
  gru_candidate,
  plain_back,
  lstm_back,
  gru_back,
  project_back,
  gru_candidate_back,
  gru_reset_back,
};

constexpr bool is_backward(Phase phase) { return phase >= Phase::plain_back; }

/// How many sums the phase takes for each unit.
constexpr int count_sums(Phase phase) {
  return phase == Phase::lstm ? 4 : phase == Phase::gru ? 3 : phase == Phase::gru_gates ? 2 : 1;
}

/// Arrays are [time or position][sequence][gate][unit], with gates in ONNX's order. A position lies
/// between two times, so there is one more of them. Arrays are of the type `stored`, and those
/// marked wide of the type that the cell computes in.
struct CellProblem {
  CellRule rule;
  DType stored = DType::float32;
  std::int32_t steps = 0;
  std::int32_t batch = 0;
  std::int32_t units = 0;
  std::int32_t width = 0;                 ///< Of the state. It is `units`, unless projected.
  const std::int32_t* lengths = nullptr;  ///< Or null. Past its end, a sequence keeps its state.
  const void* inputs = nullptr;           ///< The inputs' share of the sums, with the biases.
  const void* extra = nullptr;            ///< Wide: peepholes or null, or a GRU's inner bias.
  void* hidden = nullptr;                 ///< By position.
  void* memory = nullptr;                 ///< By position. Wide.
  void* tape = nullptr;   ///< The gates before their functions, or null. See `CellRule::taped`.
  void* inner = nullptr;  ///< The left factor of the second product.

  // The backward pass has one more step, which finds the gradients of the first states.
  const void* hidden_seed = nullptr;
  const void* memory_seed = nullptr;  ///< Wide, or null.
  void* sum_gradients = nullptr;      ///< By the position that the step began at.
  void* input_gradients = nullptr;    ///< Only for `gru`: those of other cells are the same.
  void* output_gradients = nullptr;   ///< Only for a projection.
  void* hidden_carry = nullptr;       ///< Wide. What passes a step by, beside its products.
  void* memory_carry = nullptr;       ///< Wide.
};

/// Where a step works.
struct Moment {
  /// `step` counts from the start of the pass.
  Moment(const CellProblem& p, std::int32_t step, bool is_backward) : exists(step < p.steps) {
    const int shift = p.rule.backwards ? 1 : 0;
    time = is_backward != p.rule.backwards ? p.steps - 1 - step : step;
    after = time + 1 - shift;
    if (!exists) time = 0;  // What is read there goes unused.
    before = time + shift;
  }

  bool exists;
  std::int32_t time;
  std::int32_t before;
  std::int32_t after;
};

/// One unit of one sequence at one step, or the first of a vector of them.
struct CellPlace : Moment {
  CellPlace(const CellProblem& p, const Moment& moment, std::int32_t sequence, std::int32_t unit)
      : Moment(moment),
        p(p),
        sequence(sequence),
        unit(unit),
        is_active(exists && (p.lengths == nullptr || time < p.lengths[sequence])) {}

  [[nodiscard]] std::int32_t state(std::int32_t position) const {
    return (position * p.batch + sequence) * p.width + unit;
  }
  [[nodiscard]] std::int32_t gate(std::int32_t position, int gate = 0, int gates = 1) const {
    return ((position * p.batch + sequence) * gates + gate) * p.units + unit;
  }

  const CellProblem& p;
  std::int32_t sequence;
  std::int32_t unit;
  bool is_active;
};

}  // namespace syclone
