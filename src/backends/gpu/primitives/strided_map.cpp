// A work-item runs each step of a program on a batch of elements, which pays for decoding the step
// and keeps several loads in flight. Between its elements lie those of its neighbours.
#include "backends/gpu/primitives/strided_map.hpp"

#include <utility>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/primitives/batch.hpp"

namespace syclone::gpu {
namespace {

/// `Indexer::operator()` for each index.
template <std::size_t Size>
std::array<std::int32_t, Size> locate(const Indexer& at, std::array<std::uint32_t, Size> indices) {
  std::array<std::int32_t, Size> positions{};
#pragma nounroll
  for (int axis = 0; axis < at.outermost; ++axis) {
    const Indexer::Axis along = at.axes[axis];
#pragma unroll
    for (std::size_t k = 0; k < Size; ++k)
      positions[k] += along.extent.peel(indices[k]) * along.stride;
  }
#pragma unroll
  for (std::size_t k = 0; k < Size; ++k)
    positions[k] += static_cast<std::int32_t>(indices[k]) * at.axes[at.outermost].stride;
  return positions;
}

/// Whether a function is short enough to have a copy of its code for each element of a batch.
template <class T>
constexpr bool is_short(Fn fn) {
  if (std::is_same_v<T, float>) return fn < Fn::select;
  if (fn >= Fn::bit_and) return std::is_integral_v<T>;
  return fn <= Fn::abs || (Fn::add <= fn && fn < Fn::select && fn != Fn::div);
}

template <class T, std::size_t Size, int... Case>
void apply_to_batch(Fn fn, std::array<T, Size>& a, std::array<T, Size> b,
                    std::integer_sequence<int, Case...> /*cases*/) {
  const auto apply_if_wanted = [&]<Fn This>(std::integral_constant<Fn, This>) {
    if constexpr (is_short<T>(This)) {
      if (fn != This) return false;
#pragma unroll
      for (std::size_t k = 0; k < Size; ++k) a[k] = apply(This, a[k], b[k]);
      return true;
    }
    return false;
  };
  if ((apply_if_wanted(std::integral_constant<Fn, static_cast<Fn>(Case)>()) || ...)) return;
  // Registers cannot be indexed, so the batch rotates past one copy of the code.
#pragma nounroll
  for (std::size_t turn = 0; turn < Size; ++turn) {
    const T result = apply(fn, a[0], b[0]);
#pragma unroll
    for (std::size_t k = 1; k < Size; ++k) {
      a[k - 1] = a[k];
      b[k - 1] = b[k];
    }
    a[Size - 1] = result;
  }
}

}  // namespace

template <class T>
void run(const StridedMap<T>& map, const WorkItem& item) {
  constexpr int batch = StridedMap<T>::batch;
  constexpr int gap = StridedMap<T>::group_size;
  const std::uint32_t first = item.group() * gap * batch + item.thread();
  if (first >= map.count) return;
  std::array<std::uint32_t, batch> indices;
#pragma unroll
  for (int k = 0; k < batch; ++k) indices[k] = std::min(first + k * gap, map.count - 1);
  const auto slot = [&](int index, int k) -> T& {
    return item.local<T>()[(index * batch + k) * gap + item.thread()];
  };

  constexpr auto cases = std::make_integer_sequence<int, static_cast<int>(Fn::shift_right) + 1>();
  std::array<T, batch> accumulator{};
#pragma nounroll
  for (int position = 0; position < map.program.length; ++position) {
    const Program::Step step = map.program.steps[position];
    std::array<T, batch> operand;
    if (step.from == Program::From::input) {
      const MapProblem::Input& input = map.inputs[step.index];
      operand = load_batch<T>(input.source, locate(input.at, indices));
    } else {
#pragma unroll
      for (int k = 0; k < batch; ++k)
        operand[k] =
            step.from == Program::From::slot ? slot(step.index, k) : static_cast<T>(step.constant);
    }
    if (step.swapped) {
#pragma unroll
      for (int k = 0; k < batch; ++k) std::swap(accumulator[k], operand[k]);
    }
    apply_to_batch(step.fn, accumulator, operand, cases);
    if (step.save_to >= 0) {
#pragma unroll
      for (int k = 0; k < batch; ++k) slot(step.save_to, k) = accumulator[k];
    }
  }
  if (map.program.length > 1) {
#pragma unroll
    for (T& result : accumulator) result = settle_nan(result);
  }
  store_batch(map.output, locate(map.output_at, indices), accumulator,
              ceil_div(to_int32(map.count - first), gap));
}

template <class T>
void run(const Transpose<T>& p, const WorkItem& item) {
  constexpr int side = Transpose<T>::side;
  constexpr int batch = Transpose<T>::batch;
  constexpr int gap = side / batch;
  std::uint32_t matrix = item.group();
  const int left = p.tiles_across.peel(matrix) * side;
  const int top = p.tiles_down.peel(matrix) * side;
  const int lane = item.thread() % side;
  const int line = item.thread() / side;
  const auto tile = [&](int row, int column) -> T& {
    return item.local<T>()[row * (side + 1) + column];
  };

  std::array<std::int32_t, batch> at;
  const std::int32_t from = p.input_at(matrix) + std::min(top + lane, p.rows - 1);
#pragma unroll
  for (int k = 0; k < batch; ++k)
    at[k] = from + std::min(left + line + k * gap, p.columns - 1) * p.input_stride;
  auto values = load_batch<T>(p.input, at);
#pragma unroll
  for (int k = 0; k < batch; ++k) tile(lane, line + k * gap) = values[k];
  item.barrier();

  if (left + lane >= p.columns) return;
  const std::int32_t to = p.output_at(matrix) + left + lane;
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    values[k] = tile(line + k * gap, lane);
    at[k] = to + std::min(top + line + k * gap, p.rows - 1) * p.output_stride;
  }
  store_batch(p.output, at, values, ceil_div(p.rows - top - line, gap));
}

namespace {
[[maybe_unused]] const bool has_strided_map_kernels =
    register_kernels(KernelList<StridedMap<float>, StridedMap<double>, StridedMap<std::int64_t>,
                                Transpose<float>, Transpose<std::int64_t>>{});
}

}  // namespace syclone::gpu
