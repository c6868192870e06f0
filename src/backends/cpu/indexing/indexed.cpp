#include "backends/cpu/indexing/indexed.hpp"

#include <array>
#include <cstring>
#include <span>

#include "backends/cpu/units.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/indexed.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Adds what one index of each tuple stands for. False if any is out of range.
template <class Index>
bool add_offsets(const Index* indices, std::int64_t stride, portable::Lookup::Axis axis,
                 std::span<std::int32_t> offsets) {
  constexpr hn::ScalableTag<Index> d;
  constexpr hn::Rebind<std::int32_t, decltype(d)> words;
  const std::int64_t size = std::ssize(offsets);
  const auto extent = hn::Set(d, axis.extent);
  auto outside = hn::MaskFalse(d);
  std::int64_t index = 0;
  for (; stride == 1 && index + lanes_of<Index> <= size; index += lanes_of<Index>) {
    const auto given = load(indices + index);
    const auto place = hn::Add(given, hn::IfThenElseZero(hn::IsNegative(given), extent));
    outside = hn::Or(outside, hn::Or(hn::IsNegative(place), hn::Ge(place, extent)));
    const auto add = [&](auto narrow) SYCLONE_INLINE_LAMBDA {
      const auto offset = hn::Mul(hn::BitCast(words, narrow), hn::Set(words, axis.stride));
      hn::StoreU(hn::Add(hn::LoadU(words, &offsets[index]), offset), words, &offsets[index]);
    };
    if constexpr (sizeof(Index) == 8) {
      add(hn::TruncateTo(hn::RebindToUnsigned<decltype(words)>(),
                         hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), place)));
    } else {
      add(place);
    }
  }
  for (; index < size; ++index) {
    const std::int64_t given = indices[index * stride];
    const std::int64_t place = given < 0 ? given + axis.extent : given;
    if (place < 0 || place >= axis.extent) return false;
    offsets[index] += static_cast<std::int32_t>(place) * axis.stride;
  }
  return hn::AllFalse(d, outside);
}

/// Runs of one line, and where they lie in the data.
class Piece {
 public:
  explicit Piece(const IndexedProblem& p)
      : p_(p), size_(p.piece()), per_line_(ceil_div(p.length, size_)) {}

  /// Makes the run fail, and returns false, if an index is out of range.
  bool move_to(std::int64_t piece) {
    auto line = static_cast<std::uint32_t>(piece);
    const std::int64_t start = std::int64_t{per_line_.peel(line)} * size_;
    const std::int64_t tuple = p_.tuple_of_line(line) + start * p_.tuple_stride;
    const auto count = static_cast<std::size_t>(std::min<std::int64_t>(size_, p_.length - start));
    data = p_.data_of_line(line) + start * p_.data_stride;
    picked = (std::int64_t{line} * p_.length + start) * p_.run;
    if (tuple == tuple_ && count == offsets.size()) return true;
    tuple_ = tuple;
    offsets = std::span(offsets_).first(count);
    if (resolve()) return true;
    raise_flag(p_.lookup.fault_flag, p_.lookup.fault);
    return false;
  }

  std::int64_t data = 0;    ///< What the offsets count from.
  std::int64_t picked = 0;  ///< The position of the first run among those that are picked.
  std::span<std::int32_t> offsets;

 private:
  bool resolve() {
    const portable::Lookup& lookup = p_.lookup;
    const auto stride = hn::Set(int_tag, p_.data_stride);
    for (std::size_t index = 0; index < offsets.size(); index += lanes)
      store(hn::Mul(hn::Iota(int_tag, index), stride), &offsets_[index]);
    for (std::int64_t item = 0; item < lookup.tuple_length; ++item) {
      const auto add = [&](const auto* indices) HWY_ATTR {
        return add_offsets(indices + tuple_ + item * lookup.tuple_stride, p_.tuple_stride,
                           lookup.axes[item], offsets);
      };
      if (!(lookup.indices.type == DType::int32 ? add(lookup.indices.as<std::int32_t>())
                                                : add(lookup.indices.as<std::int64_t>())))
        return false;
    }
    return true;
  }

  const IndexedProblem& p_;
  std::int32_t size_;
  Divisor per_line_;
  std::int64_t tuple_ = -(std::int64_t{1} << 40);  ///< The first of those that `offsets` are for.
  std::array<std::int32_t, IndexedProblem::max_piece> offsets_;
};

/// Calls `body` with the size of a run, which is a constant if one instruction moves it.
template <class Body>
HWY_INLINE void visit_bytes(std::size_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body(std::integral_constant<std::size_t, 1>());
    case 2: return body(std::integral_constant<std::size_t, 2>());
    case 4: return body(std::integral_constant<std::size_t, 4>());
    case 8: return body(std::integral_constant<std::size_t, 8>());
    case 16: return body(std::integral_constant<std::size_t, 16>());
    default: return body(bytes);
  }
}

/// Gathers words, with one load for a vector's worth that lie close together, as when an image is
/// enlarged. Stops at the first that do not, and gives how many are done.
HWY_INLINE std::size_t gather_neighbours(const std::int32_t* from,
                                         std::span<const std::int32_t> offsets, std::int32_t* to) {
  std::size_t done = 0;
  for (; done + lanes <= offsets.size(); done += lanes) {
    const std::int32_t first = offsets[done];
    const std::int32_t reach = offsets[done + lanes - 1] - first;
    const auto places = hn::Sub(load(&offsets[done]), hn::Set(int_tag, first));
    if (reach >= lanes || !hn::AllFalse(int_tag, hn::Or(hn::IsNegative(places),
                                                        hn::Gt(places, hn::Set(int_tag, reach)))))
      break;
    const auto words = hn::LoadN(int_tag, from + first, reach + 1);
    store(hn::TableLookupLanes(words, hn::IndicesFromVec(int_tag, places)), to + done);
  }
  return done;
}

/// Runs lie anywhere, so the processor cannot guess the next.
constexpr std::size_t runs_ahead = 8;

void run_gather(const Gather& kernel, std::int64_t task) {
  const IndexedProblem& p = kernel.problem;
  const std::int64_t width = size_of(p.from.type);
  Piece piece(p);
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    if (!piece.move_to(item)) return;
    visit_bytes(p.run * width, [&](auto bytes) SYCLONE_INLINE_LAMBDA {
      const std::byte* const from = p.from.as<std::byte>() + piece.data * width;
      std::byte* const to = p.to.as<std::byte>() + piece.picked * width;
      const std::span offsets = piece.offsets;
      std::size_t index = 0;
      if (bytes == 4 && width == 4)
        index = gather_neighbours(p.from.as<std::int32_t>() + piece.data, offsets,
                                  p.to.as<std::int32_t>() + piece.picked);
      const std::size_t count = offsets.size();
      HWY_UNROLL(4)
      for (; index < count; ++index) {
        if (std::is_integral_v<decltype(bytes)> && index + runs_ahead < count)
          __builtin_prefetch(from + offsets[index + runs_ahead] * width);
        std::memcpy(to + index * bytes, from + offsets[index] * width, bytes);
      }
    });
  }
}

/// Calls `update(position in the data, position in the updates)` for each run that a task owns.
template <class Update>
HWY_INLINE void for_each_update(const Scatter& kernel, std::int64_t task, const Update& update) {
  const IndexedProblem& p = kernel.problem;
  const std::int64_t pieces = p.pieces() / kernel.groups;
  const std::int64_t run = p.run;
  Piece piece(p);
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const std::int64_t group = item / kernel.parts;
    const Share own(item % kernel.parts, kernel.parts, kernel.group_size, 1);
    for (std::int64_t index = group * pieces; index < (group + 1) * pieces; ++index) {
      if (!piece.move_to(index)) return;
      const std::int64_t data = piece.data;
      const std::int64_t first = group * kernel.group_size + own.first - data;
      std::int64_t picked = piece.picked;
      for (const std::int64_t offset : piece.offsets) {
        if (first <= offset && offset < first + own.size) update(data + offset, picked);
        picked += run;
      }
      if (index % 64 == 63) poll_interrupt();
    }
  }
}

template <Fn F, class T>
void fold_runs(const Scatter& kernel, std::int64_t task) {
  T* const data = kernel.problem.to.as<T>();
  const T* const updates = kernel.problem.from.as<T>();
  const std::int64_t run = kernel.problem.run;
  for_each_update(kernel, task, [=](std::int64_t to, std::int64_t from) SYCLONE_INLINE_LAMBDA {
    const auto fold = [&](auto d, std::int64_t index) SYCLONE_INLINE_LAMBDA {
      hn::StoreU(apply<F>(hn::LoadU(d, data + to + index), hn::LoadU(d, updates + from + index)), d,
                 data + to + index);
    };
    std::int64_t index = 0;
    for (; index + lanes_of<T> <= run; index += lanes_of<T>) fold(hn::ScalableTag<T>(), index);
    for (; index < run; ++index) fold(hn::CappedTag<T, 1>(), index);
  });
}

template <class T>
void fold_runs(const Scatter& kernel, std::int64_t task) {
  switch (kernel.fn) {
    case Fn::add: return fold_runs<Fn::add, T>(kernel, task);
    case Fn::mul: return fold_runs<Fn::mul, T>(kernel, task);
    case Fn::maximum: return fold_runs<Fn::maximum, T>(kernel, task);
    default: return fold_runs<Fn::minimum, T>(kernel, task);
  }
}

void run_scatter(const Scatter& kernel, std::int64_t task) {
  const IndexedProblem& p = kernel.problem;
  if (kernel.fn != Fn::identity)
    return visit_number(p.to.type, [&]<class T>(T) HWY_ATTR { fold_runs<T>(kernel, task); });
  const std::int64_t width = size_of(p.to.type);
  visit_bytes(p.run * width, [&](auto bytes) HWY_ATTR {
    for_each_update(kernel, task,
                    [=, data = p.to.as<std::byte>(), updates = p.from.as<std::byte>()](
                        std::int64_t to, std::int64_t from) SYCLONE_INLINE_LAMBDA {
                      std::memcpy(data + to * width, updates + from * width, bytes);
                    });
  });
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_gather);
HWY_EXPORT(run_scatter);

void Gather::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_gather)(*this, task); }
void Scatter::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_scatter)(*this, task); }

}  // namespace syclone::cpu
#endif
