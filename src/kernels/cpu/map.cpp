// Element-wise programs, interpreted one step at a time over tiles that stay in the L1 cache.
#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using Buffer = std::array<float, Map::tile>;

/// Calls `body(done, position, length, stride)` for each evenly strided run of a tile.
template <class Body>
HWY_INLINE void for_each_run(const Indexer& at, std::uint32_t first, int size, const Body& body) {
  const Indexer::Axis& inner = at.axes.front();
  std::uint32_t outer = first;
  int room = inner.extent.value() - inner.extent.peel(outer);
  for (int done = 0; done < size; room = inner.extent.value()) {
    const int length = std::min(room, size - done);
    body(done, at(first + done), length, std::int64_t{inner.stride});
    done += length;
  }
}

/// Where a tile lies in memory, if it is a plain run of floats. Else null.
template <class Elements>
auto find_in_place(const Elements& elements, const Indexer& at, std::uint32_t first, int size) {
  const Indexer::Axis& inner = at.axes.front();
  std::uint32_t outer = first;
  const bool plain = elements.type == DType::float32 && inner.stride == 1 &&
                     inner.extent.peel(outer) + size <= inner.extent.value();
  return plain ? elements.template as<float>() + at(first) : nullptr;
}

void fill(float* to, int size, float value) {
  for_each_vector(size, [&](std::int64_t index, std::int64_t count)
                            HWY_ATTR { store(splat(value), to + index, count); });
}

const float* fetch(const MapProblem::Input& input, std::uint32_t first, int size, float* buffer) {
  if (const float* in_place = find_in_place(input.source, input.at, first, size)) return in_place;
  visit_storage<false>(input.source.type, [&]<class Stored>(Stored) HWY_ATTR {
    for_each_run(input.at, first, size,
                 [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                   const Stored* from = input.source.as<Stored>() + position;
                   if (stride == 0) return fill(buffer + done, length, convert<float>(*from));
                   for (int step = 0; step < length; ++step) {
                     buffer[done + step] = convert<float>(from[step * stride]);
                   }
                 });
  });
  return buffer;
}

void scatter(const MapProblem& problem, std::uint32_t first, int size, const float* results) {
  const Sink output = problem.output;
  for_each_run(problem.output_at, first, size,
               [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                 const float* from = results + done;
                 if (output.type == DType::float32) {
                   float* to = output.as<float>() + position;
                   for (int step = 0; step < length; ++step) to[step * stride] = from[step];
                 } else {
                   for (int step = 0; step < length; ++step) {
                     output.store(position + step * stride, from[step]);
                   }
                 }
               });
}

template <Fn F>
void apply_to_tile(const float* a, const float* b, float* results, int size) {
  for_each_vector(size, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    store(apply<F>(load(a + index, count), load(b + index, count)), results + index, count);
  });
}

constexpr auto tile_functions = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&apply_to_tile<static_cast<Fn>(Index)>...};
}(std::make_integer_sequence<int, static_cast<int>(Fn::select)>());

void run_tile(const MapProblem& problem, std::uint32_t first, int size) {
  // A load only points `accumulator` at its operand, so two buffers take turns.
  HWY_ALIGN std::array<Buffer, 2> buffers;
  HWY_ALIGN std::array<Buffer, Program::max_slots> slots;
  float* const in_place = find_in_place(problem.output, problem.output_at, first, size);
  const float* accumulator = buffers[0].data();
  const Program& program = problem.program;
  for (int position = 0; position < program.length; ++position) {
    const Program::Step& step = program.steps[position];
    const int spare = accumulator == buffers[0].data() ? 1 : 0;
    const float* operand = accumulator;
    if (step.from == Program::From::input) {
      operand = fetch(problem.inputs[step.index], first, size, buffers[spare].data());
    } else if (step.from == Program::From::slot) {
      operand = slots[step.index].data();
    } else if (step.from == Program::From::constant) {
      fill(buffers[spare].data(), size, step.constant);
      operand = buffers[spare].data();
    }

    const float* a = step.swapped ? operand : accumulator;
    const float* b = step.swapped ? accumulator : operand;
    float* results = step.save_to >= 0 ? slots[step.save_to].data() : nullptr;
    if (position + 1 == program.length) results = in_place;
    if (step.fn == Fn::identity && results == nullptr) {
      accumulator = a;
      continue;
    }
    if (results == nullptr) results = buffers[spare].data();
    tile_functions[static_cast<int>(step.fn)](a, b, results, size);
    accumulator = results;
  }
  if (in_place == nullptr) scatter(problem, first, size, accumulator);
}

void run_map(const Map& map, std::int64_t task) {
  for (auto tile = map.chunks.begin(task); tile < map.chunks.end(task); ++tile) {
    const auto first = static_cast<std::uint32_t>(tile * Map::tile);
    run_tile(map.problem, first,
             static_cast<int>(std::min<std::uint32_t>(Map::tile, map.problem.count - first)));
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
