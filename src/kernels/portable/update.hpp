// What training does to its variables, in place.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "kernels/index.hpp"
#include "kernels/instructions.hpp"

namespace syclone::portable {

struct UpdateRule {
  enum class Kind : std::uint8_t {
    sgd,
    momentum,
    nesterov,
    adamw,
    assign,      ///< The variable becomes the scaled gradient.
    accumulate,  ///< It adds that, to zero if the rate is zero.
  };

  /// The numbers that change from step to step. A scale that is NaN leaves all as it is.
  enum Control : std::uint8_t { scale, rate, mean_correction, root_correction, controls };

  Kind kind = Kind::sgd;
  double momentum = 0;  ///< Also Adam's first beta.
  double beta = 0;
  double epsilon = 0;
  double decay = 0;

  [[nodiscard]] int states() const {
    return kind == Kind::adamw ? 2 : kind == Kind::momentum || kind == Kind::nesterov ? 1 : 0;
  }
};

/// The compilers' own vector, whose arithmetic is one instruction on any CPU.
using FourFloats = float __attribute__((vector_size(4 * sizeof(float))));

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
    if (kind == Kind::assign || (kind == Kind::accumulate && controls[UpdateRule::rate] == 0)) {
      weights[index] = gradient;
    } else if (kind == Kind::accumulate) {
      weights[index] += gradient;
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

/// Tells another thread of the host that the kernels before this one are done.
struct Announce {
  std::int32_t* flag;
  std::uint32_t count = 1;

  void operator()(std::uint32_t /*index*/) const {
#ifdef __SYCL_DEVICE_ONLY__
    *flag = 1;
#else
    std::atomic_ref(*flag).store(1, std::memory_order_release);
#endif
  }
};

using update_kernels = KernelList<Update<float, float>, Update<float, FourFloats>,
                                  Update<double, double>, UnlessFaulted, Announce>;

}  // namespace syclone::portable
