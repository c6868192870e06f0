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

/// Opposite terms have conjugate roots, and so have opposite bins. That saves three products in
/// four.
template <class T, std::size_t Size>
std::array<Complex<T>, Size> transform_few(const std::array<Complex<T>, Size>& x,
                                           const std::array<Complex<T>, Size>& roots) {
  std::array<Complex<T>, Size> y;
#pragma unroll
  for (std::size_t bin = 0; bin <= Size / 2; ++bin) {
    Complex<T> even = x[0];
    Complex<T> odd{};
    if (Size % 2 == 0) even = bin % 2 == 0 ? even + x[Size / 2] : even - x[Size / 2];
    const bool is_own_opposite = 2 * bin % Size == 0;
#pragma unroll
    for (std::size_t term = 1; 2 * term < Size; ++term) {
      const Complex<T> root = roots[term * bin % Size];
      const Complex<T> sum = x[term] + x[Size - term];
      const Complex<T> difference = x[term] - x[Size - term];
      even = even + (bin == 0 ? sum : Complex<T>{sum.re * root.re, sum.im * root.re});
      odd = odd + Complex<T>{-difference.im * root.im, difference.re * root.im};
    }
    y[bin] = is_own_opposite ? even : even + odd;
    if (!is_own_opposite) y[Size - bin] = even - odd;
  }
  return y;
}

/// A work-group's butterflies, in two buffers that its stages alternate between.
template <class T>
class FourierTile {
 public:
  using Kernel = FourierTiles<T>;
  using Stage = typename Kernel::Stage;

  FourierTile(const Kernel& p, const WorkItem& item)
      : p_(p),
        item_(item),
        roots_(item.local<Complex<T>>()),
        from_(roots_ + p.radix.value()),
        to_(from_ + p.group_butterflies.value() * p.pitch) {}

  void load() const {
    const auto* const all_roots = reinterpret_cast<const Complex<T>*>(p_.roots);
#pragma unroll 4
    for (int k = item_.thread(); k < p_.radix.value(); k += Kernel::group_size)
      roots_[k] = all_roots[k * p_.gap.value()];
    const std::int32_t root_step = p_.gap.value() / p_.span.value();
    for_each_batch(p_.gap.value() == 1, [&](const std::array<Point, batch>& points) {
      std::array<Complex<T>, batch> values;
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        const Point& point = points[k];
        const std::int32_t at = point.row * p_.length + point.block * p_.span.value() +
                                point.phase + point.index * p_.gap.value();
        values[k] = p_.has_real_input ? Complex<T>{p_.input[at], 0}
                                      : reinterpret_cast<const Complex<T>*>(p_.input)[at];
      }
      if (p_.span.value() > 1) {
#pragma unroll
        for (int k = 0; k < batch; ++k)
          values[k] = values[k] * all_roots[points[k].index * points[k].phase * root_step];
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (points[k].exists) from_[points[k].slot] = values[k];
      }
    });
  }

  void transform(const Stage& stage) {
    item_.barrier();
    switch (stage.radix.value()) {
      case 2: join<2>(stage); break;
      case 3: join<3>(stage); break;
      case 4: join<4>(stage); break;
      case 5: join<5>(stage); break;
      default: join_any(stage);
    }
    std::swap(from_, to_);
  }

  void store() const {
    item_.barrier();
    for_each_batch(p_.span.value() == 1, [&](const std::array<Point, batch>& points) {
#pragma unroll
      for (const Point& point : points) {
        const std::int32_t bin =
            (point.block * p_.radix.value() + point.index) * p_.span.value() + point.phase;
        if (point.exists && bin < p_.bins)
          reinterpret_cast<Complex<T>*>(p_.output)[point.row * p_.bins + bin] = from_[point.slot];
      }
    });
  }

 private:
  static constexpr int batch = 4;

  struct Point {
    std::int32_t row;
    std::int32_t block;  ///< The butterfly's number in its row is block * span + phase.
    std::int32_t phase;
    std::int32_t index;  ///< In the butterfly.
    std::int32_t slot;
    bool exists;  ///< Else it names another, which may be read.
  };

  [[nodiscard]] int butterflies() const {
    const std::uint32_t size = p_.group_butterflies.value();
    return to_int32(std::min(size, p_.butterflies - item_.group() * size));
  }

  /// Neighbouring work-items get one butterfly's points if those are adjacent in global memory, and
  /// else the same point of adjacent butterflies.
  template <class Body>
  void for_each_batch(bool are_adjacent, const Body& body) const {
    const Divisor inner = are_adjacent ? p_.radix : p_.group_butterflies;
    const int size = p_.group_butterflies.value() * p_.radix.value();
    for (int first = item_.thread(); first < size; first += batch * Kernel::group_size) {
      std::array<Point, batch> points;
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        std::uint32_t slow = std::min(first + k * Kernel::group_size, size - 1);
        const std::int32_t fast = inner.peel(slow);
        const int butterfly = are_adjacent ? to_int32(slow) : fast;
        const int index = are_adjacent ? fast : to_int32(slow);
        std::uint32_t row =
            item_.group() * p_.group_butterflies.value() + std::min(butterfly, butterflies() - 1);
        std::uint32_t block = p_.gap.peel(row);
        const std::int32_t phase = p_.span.peel(block);
        points[k] = {to_int32(row),
                     to_int32(block),
                     phase,
                     index,
                     butterfly * p_.pitch + index,
                     first + k * Kernel::group_size < size && butterfly < butterflies()};
      }
      body(points);
    }
  }

  /// A work-item has a small butterfly.
  template <int Radix>
  void join(const Stage& stage) const {
    const int gap = stage.gap.value();
    const int span = stage.span.value();
    std::array<Complex<T>, Radix> roots;
#pragma unroll
    for (int k = 0; k < Radix; ++k) roots[k] = roots_[k * gap];
    for (int k = item_.thread(); k < butterflies() * gap; k += Kernel::group_size) {
      std::uint32_t butterfly = k;
      std::uint32_t block = stage.gap.peel(butterfly);
      const Complex<T>* const from = from_ + butterfly * p_.pitch + block;
      const int phase = stage.span.peel(block);
      std::array<Complex<T>, Radix> x{from[0]};
#pragma unroll
      for (int term = 1; term < Radix; ++term)
        x[term] = from[term * gap] * roots_[term * phase * stage.root_step];
      const auto y = transform_few(x, roots);
#pragma unroll
      for (int bin = 0; bin < Radix; ++bin)
        to_[butterfly * p_.pitch + (Radix * block + bin) * span + phase] = y[bin];
    }
  }

  /// A work-item has one point of the result.
  void join_any(const Stage& stage) const {
    const auto length = static_cast<std::uint32_t>(p_.radix.value());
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
  Complex<T>* roots_;  ///< One turn in as many steps as a butterfly has points.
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
