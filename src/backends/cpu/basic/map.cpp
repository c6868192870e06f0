// Element-wise programs, interpreted one step at a time over tiles that stay in the L1 cache.
#include "backends/cpu/basic/map.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "backends/cpu/basic/tiles.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/map.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/basic/functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Buffer = std::array<T, Map::max_tile(sizeof(T))>;

/// An operand of a step: a tile, or one vector that stands for all.
template <class T>
struct Operand {
  const T* data;
  std::int64_t step = lanes_of<T>;
};

template <Fn F, class T>
void apply_to_vectors(Operand<T> a, Operand<T> b, T* results, std::int64_t vectors) {
  const auto step = [&](std::int64_t index) SYCLONE_INLINE_LAMBDA {
    const auto x = load(a.data + index * a.step);
    store(evaluate<F>(x, is_unary(F) ? x : load(b.data + index * b.step)),
          results + index * lanes_of<T>);
  };
  constexpr bool is_cheap = F <= Fn::abs || (Fn::floor <= F && F <= Fn::unless && F != Fn::div);
  constexpr int together = is_cheap && sizeof(T) <= 4 ? 4 : 1;
  for (; vectors >= together; vectors -= together) {
    HWY_UNROLL(4)
    for (int index = 0; index < together; ++index) step(index);
    a.data += together * a.step;
    b.data += together * b.step;
    results += together * lanes_of<T>;
  }
  for (int index = 0; together > 1 && index < vectors; ++index) step(index);
}

template <class T>
void apply_to_tile(Fn fn, Operand<T> a, Operand<T> b, T* results, int size) {
  static constexpr auto functions = []<int... Index>(std::integer_sequence<int, Index...>) {
    return std::array{&apply_to_vectors<effect_on<T>(static_cast<Fn>(Index)), T>...};
  }(std::make_integer_sequence<int, static_cast<int>(Fn::shift_right) + 1>());
  const auto function = functions[static_cast<int>(fn)];
  const int vectors = size / lanes_of<T>;
  function(a, b, results, vectors);
  if (const int rest = size % lanes_of<T>; rest != 0) {
    HWY_ALIGN std::array<T, 2 * lanes_of<T>> tails;
    store(load(a.data + vectors * a.step, rest), tails.data());
    store(load(b.data + vectors * b.step, rest), tails.data() + lanes_of<T>);
    function({tails.data()}, {tails.data() + lanes_of<T>}, tails.data(), 1);
    store(load(tails.data()), results + size - rest, rest);
  }
}

template <class T>
void run_tile(const Program& program, std::span<TileReader> readers, const TileWriter& writer,
              std::uint32_t first, int size) {
  HWY_ALIGN Buffer<T> buffer;
  HWY_ALIGN std::array<Buffer<T>, Program::max_slots> slots;
  // The accumulator may still point at the last step's.
  HWY_ALIGN std::array<std::array<T, lanes_of<T>>, 2> uniforms;
  T* const in_place = static_cast<T*>(writer.find_in_place(first, size));
  Operand<T> accumulator{buffer.data()};
  for (int position = 0; position < program.length; ++position) {
    const Program::Step& step = program.steps[position];
    const auto uniform = [&](T value) SYCLONE_INLINE_LAMBDA {
      store(hn::Set(hn::ScalableTag<T>(), value), uniforms[position % 2].data());
      return Operand<T>{uniforms[position % 2].data(), 0};
    };
    Operand<T> operand = accumulator;
    if (step.from == Program::From::input) {
      TileReader& reader = readers[step.index];
      if (program.length == 1 && in_place != nullptr)
        return reader.read_into(in_place, first, size);
      operand = reader.is_uniform(first, size)
                    ? uniform(*static_cast<const T*>(reader.read(first, 1)))
                    : Operand<T>{static_cast<const T*>(reader.read(first, size))};
    } else if (step.from == Program::From::slot) {
      operand = {slots[step.index].data()};
    } else if (step.from == Program::From::constant) {
      operand = uniform(static_cast<T>(step.constant));
    }

    const Operand<T> a = step.swapped ? operand : accumulator;
    const Operand<T> b = step.swapped ? accumulator : operand;
    const bool is_last = position + 1 == program.length;
    T* results = is_last ? in_place : step.save_to >= 0 ? slots[step.save_to].data() : nullptr;
    if (step.fn == Fn::identity && results == nullptr && (a.step != 0 || !is_last)) {
      accumulator = a;  // A load only points at its operand.
      continue;
    }
    if (results == nullptr) results = buffer.data();
    apply_to_tile(step.fn, a, is_unary(step.fn) ? a : b, results, size);
    accumulator = {results};
  }
  if (in_place == nullptr) writer.write(accumulator.data, first, size);
}

template <class T>
void run_tiles(const Map& map, std::int64_t task) {
  constexpr int alignment = 64;
  const auto [span, pieces] = map.tiling;
  const int piece = std::min(round_up(ceil_div(span, pieces), alignment), Map::max_tile(sizeof(T)));
  std::array<TileReader, Program::max_inputs> readers;
  for (int index = 0; index < Program::max_inputs; ++index)
    readers[index].open(map.problem.inputs[index], map.arithmetic);
  const TileWriter writer(map.problem, map.arithmetic);
  std::int64_t start = map.chunks.begin(task) / pieces * span;
  std::int64_t offset = map.chunks.begin(task) % pieces * piece;
  for (auto tile = map.chunks.begin(task); tile < map.chunks.end(task); ++tile) {
    const std::int64_t size =
        std::min<std::int64_t>({piece, span - offset, map.problem.count - start - offset});
    if (size > 0)
      run_tile<T>(map.problem.program, readers, writer, static_cast<std::uint32_t>(start + offset),
                  static_cast<int>(size));
    offset += piece;
    if (offset == std::int64_t{pieces} * piece) {
      start += span;
      offset = 0;
    }
  }
}

void run_map(const Map& map, std::int64_t task) {
  switch (map.arithmetic) {
    case DType::float32: return run_tiles<float>(map, task);
    case DType::float64: return run_tiles<double>(map, task);
    case DType::int32: return run_tiles<std::int32_t>(map, task);
    case DType::int64: return run_tiles<std::int64_t>(map, task);
    default: return run_tiles<std::uint8_t>(map, task);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_map);

void Map::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_map)(*this, task); }

}  // namespace syclone::cpu
#endif
