// One step of a recurrent layer, after its matrix products.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "kernels/function.hpp"
#include "kernels/index.hpp"

namespace syclone::portable {

struct GateFunction {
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

  template <class T>
  T operator()(T x) const {
    switch (kind) {
      case Kind::sigmoid: return logistic(x);
      case Kind::tanh: return math::tanh(x);
      case Kind::relu: return greater(x, T{0});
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
};

struct CellRule {
  enum class Kind : std::uint8_t {
    plain,
    lstm,
    gru,              ///< The reset gate scales the product of the state.
    gru_reset_first,  ///< It scales the state, so a second product follows a step of `gru_reset`.
    gru_reset,
  };

  Kind kind = Kind::plain;
  std::array<GateFunction, 3> functions{};
  float clip = std::numeric_limits<float>::infinity();
  bool couples_forget_gate = false;
};

/// An index is one unit of one sequence. Gates are in ONNX's order.
template <class T>
struct Cell {
  CellRule rule;
  const T* from_input;  ///< [sequence][gate][unit], with the biases.
  const T* from_state;
  const T* from_reset_state;
  const T* extra;  ///< [3][unit]: an LSTM's peepholes. Its last row is a GRU's inner bias.
  const std::int32_t* lengths;
  T* hidden;
  T* memory;
  T* output;
  std::int32_t time;
  std::uint32_t units;
  std::uint32_t gates;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    if (time >= lengths[index / units]) {
      output[index] = 0;
      return;
    }
    const std::uint32_t unit = index % units;
    const auto at = [&](std::uint32_t gate) {
      return (index / units * gates + gate) * units + unit;
    };
    const auto sum = [&](std::uint32_t gate) {
      return from_input[at(gate)] + from_state[at(gate)];
    };
    const auto apply = [&](int function, T x) {
      return rule.functions[function](lesser(greater(x, T{-rule.clip}), T{rule.clip}));
    };

    if (rule.kind == CellRule::Kind::gru_reset) {
      output[index] = apply(0, sum(1)) * hidden[index];
      return;
    }
    if (rule.kind == CellRule::Kind::plain) {
      hidden[index] = apply(0, sum(0));
    } else if (rule.kind == CellRule::Kind::lstm) {
      const T old = memory[index];
      const T admit = apply(0, sum(0) + extra[unit] * old);
      const T retain =
          rule.couples_forget_gate ? 1 - admit : apply(0, sum(2) + extra[2 * units + unit] * old);
      memory[index] = retain * old + admit * apply(1, sum(3));
      hidden[index] =
          apply(0, sum(1) + extra[units + unit] * memory[index]) * rule.functions[2](memory[index]);
    } else {
      const T bias = extra[2 * units + unit];
      const T recalled = rule.kind == CellRule::Kind::gru
                             ? apply(0, sum(1)) * (from_state[at(2)] + bias)
                             : from_reset_state[at(2)] + bias;
      const T retain = apply(0, sum(0));
      hidden[index] =
          (1 - retain) * apply(1, from_input[at(2)] + recalled) + retain * hidden[index];
    }
    output[index] = hidden[index];
  }
};

using cell_kernels = KernelList<Cell<float>, Cell<double>>;

}  // namespace syclone::portable
