// One phase of a recurrent layer's step, after its product.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "ops/kernels/cell.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::portable {

#include "ops/kernels/cell-inl.hpp"

/// A cell's arithmetic and memory, for one unit. `IsCommon` leaves out the rare functions.
template <class T, bool IsCommon>
struct ScalarCell : CellPlace {
  using Value = T;
  using CellPlace::CellPlace;

  [[nodiscard]] T read(const void* array, std::int32_t index) const {
    if constexpr (std::is_same_v<T, double>) {
      return read_wide(array, index);
    } else {
      return load_run<1>(Source{array, p.stored}, index)[0];
    }
  }
  void write(void* array, std::int32_t index, T value) const {
    if constexpr (std::is_same_v<T, double>) {
      write_wide(array, index, value);
    } else {
      store_run(Sink{array, p.stored}, index, Floats<1>{{value}});
    }
  }
  static T read_wide(const void* array, std::int32_t index) {
    return static_cast<const T*>(array)[index];
  }
  static void write_wide(void* array, std::int32_t index, T value) {
    static_cast<T*>(array)[index] = value;
  }

  static T number(float value) { return value; }
  [[nodiscard]] T clip(T x) const { return lesser(greater(x, T{-p.rule.clip}), T{p.rule.clip}); }
  [[nodiscard]] T unless_clipped(T x, T value) const {
    return math::fabs(x) > p.rule.clip ? 0 : value;
  }
  [[nodiscard]] T function(int index, T x) const {
    return p.rule.functions[index].template at<IsCommon>(x);
  }
  [[nodiscard]] T slope(int index, T x, T y) const {
    return p.rule.functions[index].template slope<IsCommon>(x, y);
  }
};

/// An index is one unit of one sequence.
template <class T>
struct Cell {
  CellProblem problem;
  Phase phase;
  std::int32_t step;
  const T* sums;  ///< [sequence][sum][unit]
  Divisor units;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t unit = units.peel(index);
    const auto sequence = static_cast<std::int32_t>(index);
    Unit at{{problem, {problem, step, is_backward(phase)}, sequence, unit},
            sums + std::int64_t{sequence} * count_sums(phase) * units.value() + unit,
            units.value()};
    run_phase<false>(phase, at);
  }

 private:
  struct Unit : ScalarCell<T, false> {
    template <int Count>
    [[nodiscard]] std::array<T, Count> sums() const {
      std::array<T, Count> values;
      SYCLONE_UNROLL
      for (int sum = 0; sum < Count; ++sum) values[sum] = first_sum[sum * sum_stride];
      return values;
    }
    static T recall(int /*slot*/, const auto& load) { return load(); }
    static void keep(int /*slot*/, T /*value*/) {}
    static void pass(const auto& /*values*/) {}

    const T* first_sum;
    std::int64_t sum_stride;
  };
};

using cell_kernels = KernelList<Cell<float>, Cell<double>>;

}  // namespace syclone::portable
