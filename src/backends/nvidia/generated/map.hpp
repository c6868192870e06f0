// Element-wise programs as kernels of their own, in PTX for the driver to compile. Decoding a step
// takes an interpreter longer than most steps do.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "device/launch.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::cuda {

/// All that a generated kernel depends on. Sizes, strides and float constants stay in its argument,
/// which is the interpreter's.
struct MapKey {
  static constexpr int group_size = 128;

  /// How an operand's elements lie within a run.
  enum class Access : std::uint8_t { vector, broadcast, strided };

  struct Operand {
    DType type{};
    Access access{};
    int outermost = 0;

    auto operator<=>(const Operand&) const = default;
  };

  struct Step {
    Fn fn{};
    bool swapped = false;
    Program::From from{};
    std::int8_t index = 0;
    std::int8_t save_to = 0;
    std::int64_t integer = 0;  ///< A constant, where folding it can change no bit.

    auto operator<=>(const Step&) const = default;
  };

  /// Empty for any other kernel, and for a map that is too small to gain.
  static std::optional<MapKey> of(const Launch& launch);

  [[nodiscard]] Grid grid(const Launch& launch) const;

  auto operator<=>(const MapKey&) const = default;

  DType arithmetic{};
  bool settles_nans = false;
  int width = 1;  ///< Of a run of adjacent elements.
  int runs = 1;   ///< Of a work-item.
  int length = 0;
  Operand output;
  std::array<Operand, Program::max_inputs> inputs;
  std::array<Step, Program::max_steps> steps;
};

std::string map_kernel_name(std::size_t index);

/// A module with a kernel for each key. See `WorkItem::await_inputs`.
std::string write_map_kernels(std::span<const MapKey> keys, bool await_inputs);

}  // namespace syclone::cuda
