// Element-wise programs, interpreted one step at a time over tiles that stay in the L1 cache.
#include "backends/cpu/basic/map.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "backends/cpu/basic/phrases.hpp"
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

  /// `count` elements from `index` on, which begins a vector.
  [[nodiscard]] HWY_INLINE auto at(std::int64_t index, std::int64_t count) const {
    return load(data + (step != 0 ? index : 0), count);
  }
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

/// The operands are those of `when`, and then those of `unless`.
template <class T>
void select_in_tile(const std::array<Operand<T>, 4> operands, T* results, int size) {
  for_each_vector<T>(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const auto at = [&](int operand)
                        SYCLONE_INLINE_LAMBDA { return operands[operand].at(index, count); };
    store(apply<Fn::add>(apply<Fn::unless>(at(2), at(3)), apply<Fn::when>(at(0), at(1))),
          results + index, count);
  });
}

template <bool Divides>
void rescale_tile(const Rescaling r, const Operand<float> input, float* results, int size) {
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    Vec x = input.at(index, count) + splat(r.before);
    x = Divides ? x / splat(r.factor) : hn::MulAdd(x, splat(r.factor), splat(r.nothing));
    x = (r.rounds ? hn::Round(x) : x) + splat(r.after);
    x = hn::IfThenElse(x < splat(r.lowest), splat(r.lowest), x);
    store(hn::IfThenElse(x > splat(r.highest), splat(r.highest), x), results + index, count);
  });
}

template <class T>
void run_tile(const Program& program, const Phrases& phrases, std::span<TileReader> readers,
              const TileWriter& writer, std::uint32_t first, int size) {
  T* const in_place = static_cast<T*>(writer.find_in_place(first, size));
  if (program.length == 1 && program.steps[0].from == Program::From::input && in_place != nullptr)
    return readers[program.steps[0].index].read_into(in_place, first, size);

  HWY_ALIGN Buffer<T> buffer;
  HWY_ALIGN std::array<Buffer<T>, Program::max_slots> slots;
  // For the steps of a selection, and for the one before, at which the accumulator may still point.
  HWY_ALIGN std::array<std::array<T, lanes_of<T>>, 4> uniforms;
  Operand<T> accumulator{buffer.data()};
  const auto operand_of = [&](int position) SYCLONE_INLINE_LAMBDA -> Operand<T> {
    const Program::Step& step = program.steps[position];
    if (step.from == Program::From::nowhere) return accumulator;
    if (step.from == Program::From::slot) return {slots[step.index].data()};
    auto value = static_cast<T>(step.constant);
    if (step.from == Program::From::input) {
      TileReader& reader = readers[step.index];
      if (!reader.is_uniform(first, size)) return {static_cast<const T*>(reader.read(first, size))};
      value = *static_cast<const T*>(reader.read(first, 1));
    }
    T* const vector = uniforms[position % uniforms.size()].data();
    store(hn::Set(hn::ScalableTag<T>(), value), vector);
    return {vector, 0};
  };
  for (int position = 0; position < program.length; position += phrases[position].length) {
    const Phrase& phrase = phrases[position];
    const Program::Step& step = program.steps[position];
    const std::int8_t save_to = program.steps[position + phrase.length - 1].save_to;
    const bool is_last = position + phrase.length == program.length;
    T* results = is_last ? in_place : save_to >= 0 ? slots[save_to].data() : nullptr;
    const Operand<T> operand = operand_of(position);
    const Operand<T> a = step.swapped ? operand : accumulator;
    const Operand<T> b = step.swapped ? accumulator : operand;
    if (step.fn == Fn::identity && results == nullptr && (a.step != 0 || !is_last)) {
      accumulator = a;  // A load only points at its operand.
      continue;
    }
    if (results == nullptr) results = buffer.data();
    if (phrase.kind == Phrase::Kind::step) {
      apply_to_tile(step.fn, a, is_unary(step.fn) ? a : b, results, size);
    } else if (phrase.kind == Phrase::Kind::selection) {
      select_in_tile<T>({a, b, operand_of(position + 1), operand_of(position + 2)}, results, size);
    } else if constexpr (std::is_same_v<T, float>) {
      (phrase.rescaling.divides ? rescale_tile<true> : rescale_tile<false>)(phrase.rescaling, a,
                                                                            results, size);
    }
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
  const Phrases phrases = find_phrases(map.problem, map.arithmetic);
  std::int64_t start = map.chunks.begin(task) / pieces * span;
  std::int64_t offset = map.chunks.begin(task) % pieces * piece;
  for (auto tile = map.chunks.begin(task); tile < map.chunks.end(task); ++tile) {
    const std::int64_t size =
        std::min<std::int64_t>({piece, span - offset, map.problem.count - start - offset});
    if (size > 0)
      run_tile<T>(map.problem.program, phrases, readers, writer,
                  static_cast<std::uint32_t>(start + offset), static_cast<int>(size));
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
