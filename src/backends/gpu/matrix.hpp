// Tiled products and attention for any vendor's matrix units, as the host sees them. Their SYCL
// bodies are in matrix/.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "backends/gpu/products.hpp"
#include "device/capabilities.hpp"
#include "ops/kernels/outer.hpp"

namespace syclone::gpu::matrix {

/// A team of `Lanes` work-items, which adds the product of [M, 16] and [16, N] to [M, N]. If it is
/// joint, it is a sub-group that does so through SYCL's `joint_matrix`, on 16-bit floats.
template <int M, int N, int Lanes, bool IsJoint = true>
struct UnitShape {
  static constexpr int m = M;
  static constexpr int n = N;
  static constexpr int k = 16;
  static constexpr int lanes = Lanes;
  static constexpr bool is_joint = IsJoint;
  static constexpr int sub_group_size = IsJoint ? Lanes : 0;  ///< Zero leaves it to the compiler.

  static constexpr MatrixShape shape(DType factors) { return {factors, m, n, k, lanes}; }
};

struct Wmma : UnitShape<16, 16, 32> {};  ///< NVIDIA's tensor cores.
struct Mfma : UnitShape<16, 16, 64> {};  ///< AMD's matrix cores.
struct Xmx8 : UnitShape<8, 8, 8> {};     ///< Intel's, in the first Arc GPUs.
struct Xmx16 : UnitShape<8, 16, 16> {};  ///< Intel's later ones.
struct Fma : UnitShape<16, 16, 32, false> {};

/// For float32 beside `Xmx16`. Intel's compiler would choose sub-groups of 32 there, and spill.
struct Fma16 : Fma {
  static constexpr int sub_group_size = 16;
};

template <class... Types>
struct List {};

using JointUnits = List<Wmma, Mfma, Xmx8, Xmx16>;

/// The part of c that a work-group computes. A step brings `StepBytes` of each row of both factors
/// into local memory. `Resident` work-groups are to share a multiprocessor, and hide each other's
/// waits.
template <int Rows, int Columns, int StepBytes, int Resident, int Threads = 128>
struct Tile {
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int step_bytes = StepBytes;
  static constexpr int resident = Resident;
  static constexpr int threads = Threads;

  /// `joint_matrix` cannot follow a swizzle, so padding keeps rows in different banks.
  static constexpr int row_stride_bytes = StepBytes + vector_bytes;
};

// With few tiles, each step waits for memory, so small tiles take deep steps.
struct FlatTile : Tile<16, 64, 512, 3> {};
struct ShortTile : Tile<32, 64, 256, 4> {};
struct SmallTile : Tile<64, 64, 128, 4> {};
struct TallTile : Tile<128, 64, 128, 3> {};
struct LargeTile : Tile<128, 128, 128, 2, 256> {};

// Plain FMAs have their factors in registers too, so less can be on its way.
struct SmallFmaTile : Tile<64, 64, 64, 4> {};
struct LargeFmaTile : Tile<128, 128, 64, 2, 256> {};

using JointTiles = List<FlatTile, ShortTile, SmallTile, TallTile, LargeTile>;
using PackedTiles = List<FlatTile, SmallTile>;
using FmaTiles = List<SmallFmaTile, LargeFmaTile>;

/// No kernel here needs more local memory.
inline constexpr int max_local_bytes = 48 << 10;

/// How a work-group's teams share a tile: each has a block that is as near to square as can be.
template <class Unit, class TileShape>
struct Teams {
  struct Block {
    int rows;
    int columns;
  };

  static constexpr int group_size = std::max(TileShape::threads, 4 * Unit::lanes);
  static constexpr int count = group_size / Unit::lanes;
  static constexpr Block block = [] {
    Block block{TileShape::rows, TileShape::columns};
    for (int teams = 1; teams < count; teams *= 2)
      (block.rows >= block.columns && block.rows > Unit::m ? block.rows : block.columns) /= 2;
    return block;
  }();

  /// What leaves room for the resident work-groups. Unless told, compilers take more for little
  /// gain.
  static constexpr int registers =
      Unit::is_joint ? 65536 / TileShape::resident / group_size / 8 * 8 : 255;

  /// A team's sums leave through local memory, `Unit::m` rows at a time.
  static constexpr int band_stride = block.columns + 8;
  static constexpr int local_bytes =
      std::max<int>((TileShape::rows + TileShape::columns) * TileShape::row_stride_bytes,
                    count* Unit::m * band_stride * sizeof(float));
  static_assert(local_bytes <= max_local_bytes);
};

enum class Factors : std::uint8_t {
  plain,
  windowed,  ///< The left one is gathered from an image.
  packed,    ///< The right one is `Nibbles<T>`.
};

/// Needs factors of type `T` whose rows are aligned to whole vectors, and so is `depth`.
template <class MatrixUnit, class T, class TileShape, Factors Kind>
struct Gemm {
  using Unit = MatrixUnit;
  static constexpr int group_size = Teams<Unit, TileShape>::group_size;
  static constexpr int max_registers = Teams<Unit, TileShape>::registers;
  static constexpr bool awaits_inputs_itself = true;

  ProductProblem problem;
  GemmSchedule schedule;
  QuantizedWeights quantized;

  [[nodiscard]] Grid grid() const {
    return {schedule.groups(problem), group_size, Teams<Unit, TileShape>::local_bytes};
  }
};

/// Needs factors of type `T` in aligned rows, and `n` to be whole vectors.
template <class MatrixUnit, class T>
struct Outer {
  using Unit = MatrixUnit;
  using TileShape =  // Each gives a work-item one square of a factor in each step.
      std::conditional_t<Unit::is_joint, LargeTile,
                         std::conditional_t<sizeof(T) == 2, SmallTile, SmallFmaTile>>;
  static constexpr int group_size = Teams<Unit, TileShape>::group_size;

  OuterProblem problem;
  Divisor column_tiles{ceil_div(problem.columns(), TileShape::columns)};
  Divisor row_tiles{ceil_div(problem.m, TileShape::rows)};
  Divisor batches{problem.batches};
  Divisor channels{problem.n};

  [[nodiscard]] std::int64_t tiles() const {
    return std::int64_t{problem.batches} * row_tiles.value() * column_tiles.value();
  }
  [[nodiscard]] Grid grid() const {
    return {tiles() * problem.splits(), group_size, Teams<Unit, TileShape>::local_bytes};
  }
};

/// Needs q, k and v of the 16-bit type `T`, in aligned rows of whole vectors that have at most
/// `Depth` elements. A bias and a mask are float32.
template <class MatrixUnit, class T, int Depth>
struct Attention {
  using Unit = MatrixUnit;
  static constexpr int rows = 64;  ///< Of a work-group. Each team has `Unit::m`.
  static constexpr int group_size = rows / Unit::m * Unit::lanes;
  static constexpr int max_registers = 168;

  /// The keys of a step, as many as the registers and the local memory hold.
  static constexpr int keys = Unit::is_joint && Depth <= 64 && Unit::lanes > Unit::m ? 64 : 32;
  static constexpr int row_stride = Depth + 8;
  static constexpr int score_stride = keys + 8;
  static constexpr int local_bytes =
      (rows + 2 * keys) * row_stride * sizeof(T) + rows * score_stride * sizeof(float);
  static_assert(local_bytes <= max_local_bytes);

  AttentionProblem problem;
  RowTiles tiles;

  [[nodiscard]] Grid grid() const { return {tiles.groups(problem), group_size, local_bytes}; }
};

}  // namespace syclone::gpu::matrix
