#pragma once

#include <cstdint>

#include "backends/gpu/kernels/team.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {

/// Takes a row's mean, the pivot plus the offset, off its elements.
struct Centre {
  template <int Width>
  static Centre of_row(const Team& team, const NormalizeProblem& p, std::int64_t start) {
    const auto mean_less = [&](float pivot) {
      return team.fold_row<Width>(Fn::add, p.input, start, [&](float x) { return x - pivot; }) /
             static_cast<float>(p.columns);
    };
    const float first = load_run<1>(p.input, start)[0];
    const float mean = mean_less(0);
    return is_poor_pivot(first, mean) ? Centre{mean, 0} : Centre{first, mean_less(first)};
  }

  float operator()(float x) const { return x - pivot - offset; }

  float pivot = 0;
  float offset = 0;
};

}  // namespace syclone::gpu
