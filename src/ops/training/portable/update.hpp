// What training does to its variables, in place.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>

#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"
#include "ops/kernels/screen.hpp"

namespace syclone::portable {

struct UpdateRule {
  enum class Kind : std::uint8_t {
    sgd,
    momentum,
    nesterov,
    adamw,
    assign,  ///< The variable becomes the scaled gradient.
  };

  /// The numbers that change from step to step. A scale that is NaN leaves all as it is.
  enum Control : std::uint8_t { scale, rate, mean_correction, root_correction, limit, controls };

  Kind kind = Kind::sgd;
  double momentum = 0;  ///< Also Adam's first beta.
  double beta = 0;
  double epsilon = 0;
  double decay = 0;

  [[nodiscard]] int states() const {
    return kind == Kind::adamw ? 2 : kind == Kind::momentum || kind == Kind::nesterov ? 1 : 0;
  }
};

/// An index is one `Values`, which is `T` or `FourFloats`.
template <class T, class Values>
struct Update {
  UpdateRule::Kind kind;
  T momentum;
  T momentum_rest;  ///< One less the momentum, rounded once.
  T beta;
  T beta_rest;
  T epsilon;
  T decay;
  const T* controls;
  const Values* gradients;
  Values* weights;
  Values* means;
  Values* squares;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    using Kind = UpdateRule::Kind;
    const T scale = controls[UpdateRule::scale];
    if (math::isnan(scale)) return;
    const Values gradient = gradients[index] * scale;
    if (kind == Kind::assign) {
      weights[index] = gradient;
    } else {
      kind == Kind::adamw ? adapt(index, gradient) : descend(index, gradient);
    }
  }

 private:
  void descend(std::uint32_t index, Values gradient) const {
    const Values weight = weights[index];
    gradient += decay * weight;
    if (kind != UpdateRule::Kind::sgd) {
      const Values mean = means[index] * momentum + gradient;
      means[index] = mean;
      gradient = kind == UpdateRule::Kind::nesterov ? mean * momentum + gradient : mean;
    }
    weights[index] = weight - controls[UpdateRule::rate] * gradient;
  }

  void adapt(std::uint32_t index, Values gradient) const {
    const T rate = controls[UpdateRule::rate];
    const Values mean = means[index] * momentum + gradient * momentum_rest;
    const Values square = squares[index] * beta + gradient * gradient * beta_rest;
    const Values spread = root(square) * controls[UpdateRule::root_correction] + epsilon;
    weights[index] = weights[index] * (1 - rate * decay) -
                     rate * controls[UpdateRule::mean_correction] * mean / spread;
    means[index] = mean;
    squares[index] = square;
  }

  static T root(T x) { return square_root(x); }
  static FourFloats root(FourFloats x) {
    return FourFloats{square_root(x[0]), square_root(x[1]), square_root(x[2]), square_root(x[3])};
  }
};

/// An `Update` of several arrays of floats. An index is four of them, and an array has whole
/// work-groups.
struct UpdateMany {
  static constexpr int capacity = 22;  ///< OpenCL promises a kernel only 1 KiB of arguments.
  static constexpr std::uint32_t width = 4;

  struct Arrays {
    const float* gradients;
    float* weights;
    float* means;
    float* squares;
    std::uint32_t first;  ///< Of its indices.
    std::uint32_t size;
  };

  Update<float, float> rule;  ///< Without arrays.
  std::array<Arrays, capacity> arrays;
  int length;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    int found = 0;
    for (int step = std::bit_floor(unsigned{capacity}); step > 0; step /= 2) {
      if (found + step < length && arrays[found + step].first <= index) found += step;
    }
    const Arrays& own = arrays[found];
    index -= own.first;
    if ((index + 1) * width <= own.size) return on<FourFloats>(own)(index);
    for (std::uint32_t at = index * width; at < own.size; ++at) on<float>(own)(at);
  }

 private:
  template <class Values>
  [[nodiscard]] Update<float, Values> on(const Arrays& own) const {
    return {rule.kind,
            rule.momentum,
            rule.momentum_rest,
            rule.beta,
            rule.beta_rest,
            rule.epsilon,
            rule.decay,
            rule.controls,
            reinterpret_cast<const Values*>(own.gradients),
            reinterpret_cast<Values*>(own.weights),
            reinterpret_cast<Values*>(own.means),
            reinterpret_cast<Values*>(own.squares),
            0};
  }
};

/// The numbers of a `Deposit` that change from step to step.
struct DepositControls {
  enum Position : std::uint8_t {
    weight,  ///< Of the gradient in the sum.
    keeps,   ///< Zero if the sum starts anew.
    turn,    ///< Which of the two sums to write.
    limit,   ///< For the gradient.
    room,    ///< For the weighted gradient, so that no sum overflows.
    size,
  };
};

/// Adds a gradient to one sum and writes that to the other, so a step that fails loses nothing.
template <class T, class Values>
struct Deposit {
  const T* controls;
  const Values* gradients;
  Values* even;
  Values* odd;
  Alarm alarm;
  std::uint32_t size;
  std::uint32_t share;  ///< How many neighbouring `Values` an index has.
  std::uint32_t count = ceil_div(size, share);

  void operator()(std::uint32_t index) const {
    using At = DepositControls;
    const T weight = controls[At::weight];
    const T limit = lesser(controls[At::limit], controls[At::room] / weight);
    const bool is_odd = controls[At::turn] != 0;
    const bool keeps = controls[At::keeps] != 0;
    const Values* terms = gradients;
    const Values* before = is_odd ? even : odd;
    Values* after = is_odd ? odd : even;
    const std::uint32_t end = std::min((index + 1) * share, size);
    auto holds = is_within(Values{}, limit);
    for (std::uint32_t at = index * share; at < end; ++at) {
      const Values gradient = terms[at];
      holds &= is_within(gradient, limit);
      after[at] = keeps ? before[at] + gradient * weight : gradient * weight;
    }
    if (holds_for_all(holds)) return;
    holds = is_within(Values{}, T{0});
    for (std::uint32_t at = index * share; at < end; ++at)
      holds &= is_within(terms[at], std::numeric_limits<T>::max());
    alarm.raise(holds_for_all(holds));
  }
};

/// Copies a number, or gives NaN if a kernel before this one has met bad data.
struct UnlessFaulted {
  const std::int32_t* fault_flag;
  const float* input;
  float* output;
  std::uint32_t count = 1;

  void operator()(std::uint32_t /*index*/) const {
    *output = *fault_flag == 0 ? *input : std::numeric_limits<float>::quiet_NaN();
  }
};

/// Tells another thread of the host that the kernels before this one are done. The release is for
/// the whole system, or the flag could reach the host before what they wrote.
struct Announce {
  std::int32_t* flag;
  std::uint32_t count = 1;

  void operator()(std::uint32_t /*index*/) const { release_to_host(flag); }
};

using update_kernels =
    KernelList<Update<float, float>, Update<float, FourFloats>, Update<double, double>, UpdateMany,
               Deposit<float, float>, Deposit<float, FourFloats>, Deposit<double, double>,
               Screen<float>, Screen<double>, SumSquares<float>, SumSquares<double>, UnlessFaulted,
               Announce>;

}  // namespace syclone::portable
