// Element-wise programs, interpreted one step at a time over tiles that stay in the L1 cache.
#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "backends/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/map.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Buffer = std::array<T, Map::max_tile>;

template <class T>
constexpr DType dtype_of = std::is_same_v<T, float> ? DType::float32 : DType::float64;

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

/// Where a tile lies in memory, if it is a plain run of `T`. Else null.
template <class T, class Elements>
auto find_in_place(const Elements& elements, const Indexer& at, std::uint32_t first, int size) {
  const Indexer::Axis& inner = at.axes.front();
  std::uint32_t outer = first;
  const bool plain = elements.type == dtype_of<T> && inner.stride == 1 &&
                     inner.extent.peel(outer) + size <= inner.extent.value();
  return plain ? elements.template as<T>() + at(first) : nullptr;
}

template <class T>
void fill(T* to, int size, T value) {
  for_each_vector<T>(size, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
    store(hn::Set(hn::ScalableTag<T>(), value), to + index, count);
  });
}

template <class Stored, class T>
HWY_INLINE void read_run(const Stored* from, std::int64_t stride, int length, T* to) {
  if (stride == 0) return fill(to, length, convert<T>(*from));
  int step = 0;
  if constexpr (std::is_same_v<Stored, T> || (sizeof(Stored) == 1 && std::is_same_v<T, float>)) {
    for (; stride == 1 && step + lanes_of<T> <= length; step += lanes_of<T>) {
      if constexpr (sizeof(Stored) == 1) {
        store(hn::ConvertTo(
                  tag, hn::PromoteTo(int_tag, hn::LoadU(hn::Rebind<Stored, Tag>(), from + step))),
              to + step);
      } else {
        store(load(from + step), to + step);
      }
    }
  }
  for (; step < length; ++step) to[step] = convert<T>(from[step * stride]);
}

template <class T>
HWY_INLINE void write_run(const T* from, int length, const Sink& to, std::int64_t position,
                          std::int64_t stride) {
  int step = 0;
  if (to.type == dtype_of<T>) {
    T* const plain = to.as<T>() + position;
    for (; stride == 1 && step + lanes_of<T> <= length; step += lanes_of<T>)
      store(load(from + step), plain + step);
    for (; step < length; ++step) plain[step * stride] = from[step];
  } else if constexpr (std::is_same_v<T, float>) {
    const bool has_codes = stride == 1 && (to.type == DType::uint8 || to.type == DType::int8);
    for (; has_codes && step + 4 * lanes_of<T> <= length; step += 4 * lanes_of<T>) {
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
template <class T>
class Reader {
 public:
  const T* read(const MapProblem::Input& input, std::uint32_t first, int size) {
    if (const T* in_place = find_in_place<T>(input.source, input.at, first, size)) return in_place;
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
    visit_storage<std::is_same_v<T, double>>(input.source.type, [&]<class Stored>(Stored) HWY_ATTR {
      for_each_run(at, first, size,
                   [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                     read_run(input.source.as<Stored>() + position, stride, length, &buffer_[done]);
                   });
    });
    return buffer_.data();
  }

 private:
  HWY_ALIGN Buffer<T> buffer_;
  std::int64_t key_ = -1;
  int size_ = 0;
};

/// A null operand stands for `constant`.
template <Fn F, class T>
void apply_to_tile(const T* a, const T* b, T constant, T* results, int size) {
  const auto run = [&](const auto& first, const auto& second) SYCLONE_INLINE_LAMBDA {
    const auto step = [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      store(apply<F>(first(index, count), second(index, count)), results + index, count);
    };
    std::int64_t index = 0;
    if constexpr (!is_unary_fusible(F)) {
      for (; index + 4 * lanes_of<T> <= size; index += 4 * lanes_of<T>) {
        HWY_UNROLL(4)
        for (int offset = 0; offset < 4 * lanes_of<T>; offset += lanes_of<T>)
          step(index + offset, lanes_of<T>);
      }
    }
    for (; index < size; index += lanes_of<T>) step(index, size - index);
  };
  const auto from = [](const T* tile) HWY_ATTR {
    return [tile](std::int64_t index, std::int64_t count)
               SYCLONE_INLINE_LAMBDA { return load(tile + index, count); };
  };
  const auto fixed = [constant](std::int64_t, std::int64_t)
                         SYCLONE_INLINE_LAMBDA { return hn::Set(hn::ScalableTag<T>(), constant); };
  if (a == nullptr) return run(fixed, from(b));
  if (is_unary_fusible(F) || b == nullptr) return run(from(a), fixed);
  run(from(a), from(b));
}

template <class T>
constexpr auto tile_functions = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&apply_to_tile<static_cast<Fn>(Index), T>...};
}(std::make_integer_sequence<int, static_cast<int>(Fn::select)>());

template <class T>
void run_tile(const MapProblem& problem, std::span<Reader<T>> readers, std::uint32_t first,
              int size) {
  HWY_ALIGN Buffer<T> buffer;
  HWY_ALIGN std::array<Buffer<T>, Program::max_slots> slots;
  T* const in_place = find_in_place<T>(problem.output, problem.output_at, first, size);
  const T* accumulator = buffer.data();
  const Program& program = problem.program;
  for (int position = 0; position < program.length; ++position) {
    const Program::Step& step = program.steps[position];
    const T* operand = accumulator;
    if (step.from == Program::From::input) {
      operand = readers[step.index].read(problem.inputs[step.index], first, size);
    } else if (step.from == Program::From::slot) {
      operand = slots[step.index].data();
    } else if (step.from == Program::From::constant) {
      operand = nullptr;
    }

    const T* a = step.swapped ? operand : accumulator;
    const T* b = step.swapped ? accumulator : operand;
    T* results = step.save_to >= 0 ? slots[step.save_to].data() : nullptr;
    if (position + 1 == program.length) results = in_place;
    if (step.fn == Fn::identity && results == nullptr && a != nullptr) {
      accumulator = a;  // A load only points at its operand.
      continue;
    }
    if (results == nullptr) results = buffer.data();
    tile_functions<T>[static_cast<int>(step.fn)](a, b, step.constant, results, size);
    accumulator = results;
  }
  if (in_place != nullptr) return;
  for_each_run(problem.output_at, first, size,
               [&](int done, std::int32_t position, int length, std::int64_t stride) HWY_ATTR {
                 write_run(accumulator + done, length, problem.output, position, stride);
               });
}

template <class T>
void run_tiles(const Map& map, std::int64_t task) {
  constexpr int alignment = 64;
  const auto [span, pieces] = map.tiling;
  const int piece = std::min(round_up(ceil_div(span, pieces), alignment), Map::max_tile);
  std::array<Reader<T>, Program::max_inputs> readers;
  std::int64_t start = map.chunks.begin(task) / pieces * span;
  std::int64_t offset = map.chunks.begin(task) % pieces * piece;
  for (auto tile = map.chunks.begin(task); tile < map.chunks.end(task); ++tile) {
    const std::int64_t size =
        std::min<std::int64_t>({piece, span - offset, map.problem.count - start - offset});
    if (size > 0)
      run_tile<T>(map.problem, readers, static_cast<std::uint32_t>(start + offset),
                  static_cast<int>(size));
    offset += piece;
    if (offset == std::int64_t{pieces} * piece) {
      start += span;
      offset = 0;
    }
  }
}

void run_map(const Map& map, std::int64_t task) {
  (map.in_double ? run_tiles<double> : run_tiles<float>)(map, task);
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
