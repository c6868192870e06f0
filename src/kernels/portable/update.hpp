// What training does to its variables, in place, and the checks that come before.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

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
    accumulate,  ///< See `Deposit`.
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

/// The compilers' own vector, whose arithmetic is one instruction on any CPU.
using FourFloats = float __attribute__((vector_size(4 * sizeof(float))));

/// Comparing vectors gives a lane of all ones for each that holds.
inline bool holds_for_all(int holds) { return holds != 0; }
inline bool holds_for_all(decltype(FourFloats{} == 0) holds) {
  return (holds[0] & holds[1] & holds[2] & holds[3]) != 0;
}

/// False for NaN.
template <class Values, class T>
auto is_within(Values values, T limit) {
  return (values <= limit) & (values >= -limit);
}

/// Two floats that start as zeros. The first becomes NaN when a check meets a number that is not
/// finite, and the second infinite when it meets a finite one past its limit.
struct Alarm {
  static constexpr int size = 2;

  void raise(bool is_finite) const {
    using Limits = std::numeric_limits<float>;
    raise_flag(words + (is_finite ? 1 : 0),
               std::bit_cast<std::int32_t>(is_finite ? Limits::infinity() : Limits::quiet_NaN()));
  }

  std::int32_t* words;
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

/// How the indices of one launch divide several dense arrays. An index has `run` vectors, which lie
/// `spread` apart: neighbours on a GPU read neighbouring addresses.
struct ArrayShares {
  static constexpr int capacity = 48;  ///< OpenCL promises a kernel only 1 KiB of arguments.
  static constexpr std::uint32_t run = 32;
  static constexpr std::uint32_t block = 32;  ///< Each array has whole blocks of indices.

  void append(std::int64_t size, int width) {
    firsts.at(length) = count;
    sizes.at(length++) = static_cast<std::uint32_t>(size);
    count += static_cast<std::uint32_t>(ceil_div(size, std::int64_t{width} * run * block)) * block;
  }

  [[nodiscard]] int find(std::uint32_t index) const {
    int array = 0;
    for (int step = std::bit_floor(unsigned{capacity}); step > 0; step /= 2) {
      if (array + step < length && firsts[array + step] <= index) array += step;
    }
    return array;
  }

  std::uint32_t spread = 1;  ///< 1 or `block`.
  std::uint32_t count = 0;
  int length = 0;
  std::array<std::uint32_t, capacity> firsts{};
  std::array<std::uint32_t, capacity> sizes{};
};

template <class T>
struct Arrays {
  using Values = std::conditional_t<std::is_same_v<T, float>, FourFloats, T>;
  static constexpr int width = sizeof(Values) / sizeof(T);

  /// Vectors that are loaded at once.
  using Batch = std::array<Values, 8>;

  /// Calls `visit` with each batch of an index, filled up with zeros past an array's end.
  template <class Visitor>
  void for_each(std::uint32_t index, const Visitor& visit) const {
    constexpr std::uint32_t size = std::tuple_size_v<Batch>;
    const int array = shares.find(index);
    const std::uint32_t spread = shares.spread;
    const std::uint32_t own = index - shares.firsts[array];
    const std::uint32_t lane = own & (spread - 1);
    const std::uint32_t first = (own - lane) * ArrayShares::run + lane;
    const std::uint32_t whole = shares.sizes[array] / width;
    const std::uint32_t end = std::min(first + ArrayShares::run * spread, whole);
    const auto* vectors = reinterpret_cast<const Values*>(elements[array]);
    std::uint32_t at = first;
    for (; at + (size - 1) * spread < end; at += size * spread) {
      Batch batch;
#pragma GCC unroll 8
      for (std::uint32_t turn = 0; turn < size; ++turn) batch[turn] = vectors[at + turn * spread];
      visit(batch);
    }
    for (; at < end; at += spread) visit(Batch{vectors[at]});
    for (at = whole * width; own == 0 && at < shares.sizes[array]; ++at)
      visit(Batch{Values{elements[array][at]}});
  }

  ArrayShares shares;
  std::array<const T*, ArrayShares::capacity> elements{};
};

/// What an array stays below if its terms have raised no doubts.
inline constexpr float modest_sum = 0x1p56F;

/// Raises the alarm for an element that is not within the limit.
template <class T>
struct Screen {
  Arrays<T> arrays;
  const T* limit;
  const std::int32_t* doubts;  ///< The alarm of the arrays' terms, if those were screened.
  Alarm alarm;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    if (doubts != nullptr && (doubts[0] | doubts[1]) == 0 && *limit >= modest_sum) return;
    if (!are_within(index, *limit)) alarm.raise(are_within(index, std::numeric_limits<T>::max()));
  }

 private:
  [[nodiscard]] bool are_within(std::uint32_t index, T bound) const {
    using Values = Arrays<T>::Values;
    auto holds = is_within(Values{}, bound);
    arrays.for_each(index, [&](const auto& batch) {
#pragma GCC unroll 8
      for (const Values values : batch) holds &= is_within(values, bound);
    });
    return holds_for_all(holds);
  }
};

/// Gives a sum for each index. One that overflows in float32 is done again in float64.
template <class T>
struct SumSquares {
  Arrays<T> arrays;
  double* sums;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    using Values = Arrays<T>::Values;
    Values squares{};
    arrays.for_each(index, [&](const auto& batch) {
      Values part{};
#pragma GCC unroll 8
      for (const Values values : batch) part += values * values;
      squares += part;
    });
    if constexpr (std::is_same_v<Values, T>) {
      sums[index] = squares;
    } else {
      double sum = squares[0] + squares[1] + squares[2] + squares[3];
      if (math::isinf(sum)) {
        sum = 0;
        arrays.for_each(index, [&](const auto& batch) {
#pragma GCC unroll 8
          for (const Values values : batch) {
            for (int lane = 0; lane < Arrays<T>::width; ++lane)
              sum += static_cast<double>(values[lane]) * values[lane];
          }
        });
      }
      sums[index] = sum;
    }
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

  void operator()(std::uint32_t /*index*/) const {
#ifdef __NVPTX__
    asm volatile("fence.acq_rel.sys;\nst.relaxed.sys.s32 [%0], 1;" ::"l"(flag) : "memory");
#elif defined(__SYCL_DEVICE_ONLY__)
    // Not every device has atomic operations on the host's memory.
    sycl::atomic_fence(sycl::memory_order::release, sycl::memory_scope::system);
    *static_cast<volatile std::int32_t*>(flag) = 1;
#else
    std::atomic_ref(*flag).store(1, std::memory_order_release);
#endif
  }
};

using update_kernels =
    KernelList<Update<float, float>, Update<float, FourFloats>, Update<double, double>,
               Deposit<float, float>, Deposit<float, FourFloats>, Deposit<double, double>,
               Screen<float>, Screen<double>, SumSquares<float>, SumSquares<double>, UnlessFaulted,
               Announce>;

}  // namespace syclone::portable
