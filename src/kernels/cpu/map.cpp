// Element-wise programs, interpreted one step at a time over tiles that stay in the L1 cache.
#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "kernels/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using Buffer = std::array<float, Map::max_tile>;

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

template <class Stored>
HWY_INLINE void read_run(const Stored* from, std::int64_t stride, int length, float* to) {
  if (stride == 0) return fill(to, length, convert<float>(*from));
  int step = 0;
  if constexpr (std::is_same_v<Stored, float> || sizeof(Stored) == 1) {
    const hn::Rebind<Stored, Tag> stored;
    for (; stride == 1 && step + lanes <= length; step += lanes) {
      if constexpr (sizeof(Stored) == 1) {
        store(hn::ConvertTo(tag, hn::PromoteTo(int_tag, hn::LoadU(stored, from + step))),
              to + step);
      } else {
        store(load(from + step), to + step);
      }
    }
  }
  for (; step < length; ++step) to[step] = convert<float>(from[step * stride]);
}

HWY_INLINE void write_run(const float* from, int length, const Sink& to, std::int64_t position,
                          std::int64_t stride) {
  int step = 0;
  if (to.type == DType::float32) {
    float* const floats = to.as<float>() + position;
    for (; stride == 1 && step + lanes <= length; step += lanes)
      store(load(from + step), floats + step);
    for (; step < length; ++step) floats[step * stride] = from[step];
  } else if (stride == 1 && (to.type == DType::uint8 || to.type == DType::int8)) {
    for (; step + 4 * lanes <= length; step += 4 * lanes) {
      store_low_bytes(
          [&](int index) SYCLONE_INLINE_LAMBDA {
            return hn::ConvertInRangeTo(int_tag, load(from + step + index));
          },
          to.as<std::uint8_t>() + position + step);
    }
  }
  for (; step < length; ++step) to.store(position + step * stride, from[step]);
}

/// An input's elements for one tile after another.
class Reader {
 public:
  const float* read(const MapProblem::Input& input, std::uint32_t first, int size) {
    if (const float* in_place = find_in_place(input.source, input.at, first, size)) return in_place;
    // A vector that is broadcast over rows gives each tile the same elements.
    const Indexer& at = input.at;
    const bool repeats = at.axes[at.outermost].stride == 0 && at.outermost <= 1;
    std::uint32_t outer = first;
    const std::int64_t key = !repeats            ? first
                             : at.outermost == 0 ? 0
                                                 : at.axes.front().extent.peel(outer);
    if (key == key_ && size <= size_) return buffer_.data();
    key_ = key;
    size_ = size;
    visit_storage<false>(input.source.type, [&]<class Stored>(Stored) HWY_ATTR {
      for_each_run(at, first, size,
                   [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                     read_run(input.source.as<Stored>() + position, stride, length, &buffer_[done]);
                   });
    });
    return buffer_.data();
  }

 private:
  HWY_ALIGN Buffer buffer_;
  std::int64_t key_ = -1;
  int size_ = 0;
};

/// A null operand stands for `constant`.
template <Fn F>
void apply_to_tile(const float* a, const float* b, float constant, float* results, int size) {
  const auto run = [&](const auto& first, const auto& second) SYCLONE_INLINE_LAMBDA {
    const auto step = [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      store(apply<F>(first(index, count), second(index, count)), results + index, count);
    };
    std::int64_t index = 0;
    if constexpr (!is_unary_fusible(F)) {
      for (; index + 4 * lanes <= size; index += 4 * lanes) {
        HWY_UNROLL(4)
        for (int offset = 0; offset < 4 * lanes; offset += lanes) step(index + offset, lanes);
      }
    }
    for (; index < size; index += lanes) step(index, size - index);
  };
  const auto from = [](const float* tile) HWY_ATTR {
    return [tile](std::int64_t index, std::int64_t count)
               SYCLONE_INLINE_LAMBDA { return load(tile + index, count); };
  };
  const auto fixed = [constant](std::int64_t, std::int64_t)
                         SYCLONE_INLINE_LAMBDA { return splat(constant); };
  if (a == nullptr) return run(fixed, from(b));
  if (is_unary_fusible(F) || b == nullptr) return run(from(a), fixed);
  run(from(a), from(b));
}

constexpr auto tile_functions = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&apply_to_tile<static_cast<Fn>(Index)>...};
}(std::make_integer_sequence<int, static_cast<int>(Fn::select)>());

void run_tile(const MapProblem& problem, std::span<Reader> readers, std::uint32_t first, int size) {
  HWY_ALIGN Buffer buffer;
  HWY_ALIGN std::array<Buffer, Program::max_slots> slots;
  float* const in_place = find_in_place(problem.output, problem.output_at, first, size);
  const float* accumulator = buffer.data();
  const Program& program = problem.program;
  for (int position = 0; position < program.length; ++position) {
    const Program::Step& step = program.steps[position];
    const float* operand = accumulator;
    if (step.from == Program::From::input) {
      operand = readers[step.index].read(problem.inputs[step.index], first, size);
    } else if (step.from == Program::From::slot) {
      operand = slots[step.index].data();
    } else if (step.from == Program::From::constant) {
      operand = nullptr;
    }

    const float* a = step.swapped ? operand : accumulator;
    const float* b = step.swapped ? accumulator : operand;
    float* results = step.save_to >= 0 ? slots[step.save_to].data() : nullptr;
    if (position + 1 == program.length) results = in_place;
    if (step.fn == Fn::identity && results == nullptr && a != nullptr) {
      accumulator = a;  // A load only points at its operand.
      continue;
    }
    if (results == nullptr) results = buffer.data();
    tile_functions[static_cast<int>(step.fn)](a, b, step.constant, results, size);
    accumulator = results;
  }
  if (in_place != nullptr) return;
  for_each_run(problem.output_at, first, size,
               [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                 write_run(accumulator + done, length, problem.output, position, stride);
               });
}

void run_map(const Map& map, std::int64_t task) {
  constexpr int alignment = 64;
  const auto [span, pieces] = map.tiling;
  const int piece = std::min(round_up(ceil_div(span, pieces), alignment), Map::max_tile);
  std::array<Reader, Program::max_inputs> readers;
  std::int64_t start = map.chunks.begin(task) / pieces * span;
  std::int64_t offset = map.chunks.begin(task) % pieces * piece;
  for (auto tile = map.chunks.begin(task); tile < map.chunks.end(task); ++tile) {
    const std::int64_t size =
        std::min<std::int64_t>({piece, span - offset, map.problem.count - start - offset});
    if (size > 0)
      run_tile(map.problem, readers, static_cast<std::uint32_t>(start + offset),
               static_cast<int>(size));
    offset += piece;
    if (offset == std::int64_t{pieces} * piece) {
      start += span;
      offset = 0;
    }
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
