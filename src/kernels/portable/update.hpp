// What training does to its variables, in place.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "kernels/index.hpp"
#include "kernels/instructions.hpp"
#include "kernels/run.hpp"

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

/// An index is a run of `Width` elements.
template <class T, int Width>
struct Update {
  using Values = Run<T, Width>;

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
    Values g = gradients[index];
    each([&](int lane) { g[lane] *= scale; });
    if (kind == Kind::assign || (kind == Kind::accumulate && controls[UpdateRule::rate] == 0)) {
      weights[index] = g;
      return;
    }
    Values w = weights[index];
    if (kind == Kind::accumulate) {
      each([&](int lane) { w[lane] += g[lane]; });
    } else if (kind == Kind::adamw) {
      adapt(index, g, w);
    } else {
      descend(index, g, w);
    }
    weights[index] = w;
  }

 private:
  template <class Body>
  static void each(const Body& body) {
    SYCLONE_UNROLL
    for (int lane = 0; lane < Width; ++lane) body(lane);
  }

  void descend(std::uint32_t index, Values g, Values& w) const {
    const T rate = controls[UpdateRule::rate];
    each([&](int lane) { g[lane] += decay * w[lane]; });
    if (kind != UpdateRule::Kind::sgd) {
      Values m = means[index];
      each([&](int lane) { m[lane] = m[lane] * momentum + g[lane]; });
      means[index] = m;
      if (kind == UpdateRule::Kind::nesterov)
        each([&](int lane) { m[lane] = m[lane] * momentum + g[lane]; });
      g = m;
    }
    each([&](int lane) { w[lane] -= rate * g[lane]; });
  }

  void adapt(std::uint32_t index, const Values& g, Values& w) const {
    const T shrink = 1 - controls[UpdateRule::rate] * decay;
    const T step = controls[UpdateRule::rate] * controls[UpdateRule::mean_correction];
    const T correction = controls[UpdateRule::root_correction];
    Values m = means[index];
    Values v = squares[index];
    each([&](int lane) {
      m[lane] = m[lane] * momentum + g[lane] * momentum_rest;
      v[lane] = v[lane] * beta + g[lane] * g[lane] * beta_rest;
      w[lane] = w[lane] * shrink - step * m[lane] / (square_root(v[lane]) * correction + epsilon);
    });
    means[index] = m;
    squares[index] = v;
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

using update_kernels = KernelList<Update<float, 1>, Update<float, 4>, Update<double, 1>, UnlessFaulted, Announce>;

}  // namespace syclone::portable
