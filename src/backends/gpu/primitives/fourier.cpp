#include "backends/gpu/primitives/fourier.hpp"

#include <utility>

#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {
namespace {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }

  T re;
  T im;
};

/// A work-group's butterflies, in two buffers that its stages alternate between.
template <class T>
class FourierTile {
 public:
  using Kernel = FourierTiles<T>;
  using Stage = typename Kernel::Stage;

  FourierTile(const Kernel& p, const WorkItem& item)
      : p_(p),
        item_(item),
        roots_(reinterpret_cast<const Complex<T>*>(p.roots)),
        from_(item.local<Complex<T>>()),
        to_(from_ + p.group_butterflies.value() * p.pitch) {}

  void load() const {
    const std::int32_t root_step = p_.gap.value() / p_.span.value();
    for_each_point(p_.gap.value() == 1, [&](const Point& point) {
      const std::int64_t at = point.row * p_.length + point.block * p_.span.value() + point.phase +
                              point.index * p_.gap.value();
      const Complex<T> value = p_.has_real_input
                                   ? Complex<T>{p_.input[at], 0}
                                   : reinterpret_cast<const Complex<T>*>(p_.input)[at];
      from_[point.slot] =
          point.phase == 0 ? value : value * roots_[point.index * point.phase * root_step];
    });
  }

  void transform(const Stage& stage) {
    item_.barrier();
    if (stage.radix.value() == 4) {
      join_fours(stage);
    } else {
      join_any(stage);
    }
    std::swap(from_, to_);
  }

  void store() const {
    item_.barrier();
    for_each_point(p_.span.value() == 1, [&](const Point& point) {
      const std::int32_t bin =
          (point.block * p_.radix.value() + point.index) * p_.span.value() + point.phase;
      if (bin < p_.bins)
        reinterpret_cast<Complex<T>*>(p_.output)[point.row * p_.bins + bin] = from_[point.slot];
    });
  }

 private:
  struct Point {
    std::int64_t row;
    std::int32_t block;  ///< The butterfly's number in its row is block * span + phase.
    std::int32_t phase;
    std::int32_t index;  ///< In the butterfly.
    std::int32_t slot;
  };

  [[nodiscard]] int butterflies() const {
    const std::uint32_t size = p_.group_butterflies.value();
    return to_int32(std::min(size, p_.butterflies - item_.group() * size));
  }

  /// Neighbouring work-items get one butterfly's points if those are adjacent in global memory, and
  /// else the same point of adjacent butterflies.
  template <class Body>
  void for_each_point(bool are_adjacent, const Body& body) const {
    const Divisor inner = are_adjacent ? p_.radix : p_.group_butterflies;
#pragma unroll 4
    for (int k = item_.thread(); k < p_.group_butterflies.value() * p_.radix.value();
         k += Kernel::group_size) {
      std::uint32_t slow = k;
      const std::int32_t fast = inner.peel(slow);
      const std::int32_t butterfly = are_adjacent ? to_int32(slow) : fast;
      const std::int32_t index = are_adjacent ? fast : to_int32(slow);
      if (butterfly >= butterflies()) continue;
      std::uint32_t row = item_.group() * p_.group_butterflies.value() + butterfly;
      std::uint32_t block = p_.gap.peel(row);
      const std::int32_t phase = p_.span.peel(block);
      body(Point{row, to_int32(block), phase, index, butterfly * p_.pitch + index});
    }
  }

  void join_fours(const Stage& stage) const {
    const int gap = stage.gap.value();
    const int span = stage.span.value();
    for (int k = item_.thread(); k < butterflies() * gap; k += Kernel::group_size) {
      std::uint32_t butterfly = k;
      std::uint32_t block = stage.gap.peel(butterfly);
      const Complex<T>* const x = from_ + butterfly * p_.pitch + block;
      const int phase = stage.span.peel(block);
      const auto term = [&](int index) {
        return x[index * gap] * roots_[index * phase * stage.root_step];
      };
      const Complex<T> b = term(1);
      const Complex<T> c = term(2);
      const Complex<T> d = term(3);
      const Complex<T> odd = p_.inverse ? d - b : b - d;
      const Complex<T> turned{odd.im, -odd.re};
      Complex<T>* const y = to_ + butterfly * p_.pitch + 4 * block * span + phase;
      const Complex<T> sum = x[0] + c;
      const Complex<T> difference = x[0] - c;
      y[0] = sum + (b + d);
      y[span] = difference + turned;
      y[2 * span] = sum - (b + d);
      y[3 * span] = difference - turned;
    }
  }

  /// A work-item has one point of the result.
  void join_any(const Stage& stage) const {
    const auto length = static_cast<std::uint32_t>(p_.length);
    for (int k = item_.thread(); k < butterflies() * p_.radix.value(); k += Kernel::group_size) {
      std::uint32_t butterfly = k;
      const std::int32_t index = p_.radix.peel(butterfly);
      std::uint32_t block = index;
      const int phase = stage.span.peel(block);
      const int branch = stage.radix.peel(block);
      const Complex<T>* const x = from_ + butterfly * p_.pitch + block * stage.span.value() + phase;
      const std::uint32_t turn = (phase + branch * stage.span.value()) * stage.root_step;
      Complex<T> sum = x[0];
      std::uint32_t angle = 0;
      for (int term = 1; term < stage.radix.value(); ++term) {
        angle += angle + turn < length ? turn : turn - length;
        sum = sum + x[term * stage.gap.value()] * roots_[angle];
      }
      to_[butterfly * p_.pitch + index] = sum;
    }
  }

  const Kernel& p_;
  const WorkItem& item_;
  const Complex<T>* roots_;
  Complex<T>* from_;
  Complex<T>* to_;
};

}  // namespace

template <class T>
void run(const FourierTiles<T>& kernel, const WorkItem& item) {
  FourierTile<T> tile(kernel, item);
  tile.load();
#pragma nounroll
  for (int stage = 0; stage < kernel.stage_count; ++stage) tile.transform(kernel.stages[stage]);
  tile.store();
}

namespace {
[[maybe_unused]] const bool has_fourier_kernels =
    register_kernels(KernelList<FourierTiles<float>, FourierTiles<double>>{});
}

}  // namespace syclone::gpu
