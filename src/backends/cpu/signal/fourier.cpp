#include "backends/cpu/signal/fourier.hpp"

#include <algorithm>
#include <utility>

#include "ops/signal/transform.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/signal/fourier.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

using Order = FourierProblem::Order;

/// One point of as many lines as a vector has lanes.
template <class T>
struct Point {
  using V = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE Point of(const T* number) {
    return {hn::Set(hn::ScalableTag<T>(), number[0]), hn::Set(hn::ScalableTag<T>(), number[1])};
  }

  HWY_INLINE Point operator+(const Point& other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  HWY_INLINE Point operator-(const Point& other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  HWY_INLINE Point operator*(const Point& other) const {
    return {hn::NegMulAdd(imaginary, other.imaginary, real * other.real),
            hn::MulAdd(imaginary, other.real, real * other.imaginary)};
  }
  [[nodiscard]] HWY_INLINE Point conjugate() const { return {real, hn::Neg(imaginary)}; }

  /// This plus `other` times a real `factor`.
  [[nodiscard]] HWY_INLINE Point plus(const Point& other, V factor) const {
    return {hn::MulAdd(other.real, factor, real), hn::MulAdd(other.imaginary, factor, imaginary)};
  }

  /// This plus and minus `other` times i.
  [[nodiscard]] HWY_INLINE std::pair<Point, Point> around(const Point& other) const {
    return {{real - other.imaginary, imaginary + other.real},
            {real + other.imaginary, imaginary - other.real}};
  }

  V real;
  V imaginary;
};

/// Transforms `radix` points into `y`, at steps of `span`. A `Radix` of zero stands for any odd
/// one.
template <int Radix, class T, class Points>
HWY_INLINE void butterfly(const FourierProblem& p, int radix, Points& x, Point<T>* y,
                          std::int64_t span) {
  if constexpr (Radix == 2) {
    y[0] = x[0] + x[1];
    y[span] = x[0] - x[1];
  } else if constexpr (Radix == 4) {
    const Point<T> even = x[0] + x[2];
    const Point<T> odd = x[1] + x[3];
    const auto [ahead, behind] = (x[0] - x[2]).around(x[1] - x[3]);
    y[0] = even + odd;
    y[2 * span] = even - odd;
    y[p.inverse ? span : 3 * span] = ahead;
    y[p.inverse ? 3 * span : span] = behind;
  } else {
    // Opposite points share a cosine, and have opposite sines.
    const std::int64_t step = p.length / radix;
    Point<T> total = x[0];
    HWY_UNROLL(2)
    for (int term = 1; 2 * term < radix; ++term) {
      const Point<T> difference = x[term] - x[radix - term];
      x[term] = x[term] + x[radix - term];
      x[radix - term] = difference;
      total = total + x[term];
    }
    y[0] = total;
    HWY_UNROLL(2)
    for (int bin = 1; 2 * bin < radix; ++bin) {
      Point<T> cosines = x[0];
      Point<T> sines{hn::Zero(hn::ScalableTag<T>()), hn::Zero(hn::ScalableTag<T>())};
      int angle = 0;
      HWY_UNROLL(2)
      for (int term = 1; 2 * term < radix; ++term) {
        angle += angle + bin < radix ? bin : bin - radix;
        const auto root = Point<T>::of(p.roots.as<T>() + 2 * angle * step);
        cosines = cosines.plus(x[term], root.real);
        sines = sines.plus(x[radix - term], root.imaginary);
      }
      const auto [ahead, behind] = cosines.around(sines);
      y[bin * span] = ahead;
      y[(radix - bin) * span] = behind;
    }
  }
}

/// As `portable::FourierPass`.
template <int Radix, class T>
HWY_NOINLINE void run_pass(const FourierProblem& given, int any_radix, std::int64_t span,
                           const Point<T>* x, Point<T>* y) {
  const FourierProblem p = given;
  const int radix = Radix == 0 ? any_radix : Radix;
  const std::int64_t gap = p.length / radix;
  const std::int64_t groups = gap / span;
  std::array<Point<T>, Radix == 0 ? ops::max_radix : Radix> terms;
  for (std::int64_t group = 0; group < groups; ++group, x += span, y += span * radix) {
    for (std::int64_t point = 0; point < span; ++point) {
      terms[0] = x[point];
      HWY_UNROLL(4)
      for (int term = 1; term < radix; ++term) {
        terms[term] = x[point + term * gap];
        if (point != 0)
          terms[term] = terms[term] * Point<T>::of(p.roots.as<T>() + 2 * term * point * groups);
      }
      butterfly<Radix>(p, radix, terms, y + point, span);
    }
  }
}

/// Turns the transform of real numbers in pairs into the first half of their own.
template <class T>
void separate_reals(const FourierProblem& p, const Point<T>* x, Point<T>* y) {
  const auto half = hn::Set(hn::ScalableTag<T>(), 0.5);
  for (std::int64_t bin = 0; bin <= p.length; ++bin) {
    const Point<T> own = x[bin == p.length ? 0 : bin];
    const Point<T> mirrored = x[bin == 0 ? 0 : p.length - bin].conjugate();
    const Point<T> odd = (own - mirrored) * Point<T>::of(p.real_roots.as<T>() + 2 * bin);
    const Point<T> twice = (own + mirrored).around(odd).second;
    y[bin] = {twice.real * half, twice.imaginary * half};
  }
}

/// Between `count` rows of `size` numbers, and a vector for each of the numbers.
template <bool Reads, class T>
void transpose_rows(const T* from, T* to, std::int64_t size, int count) {
  constexpr int width = lanes_of<T>;
  std::int64_t done = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; Reads && count == width && done + 4 <= size; done += 4)
      transpose_four(from + done, size, to + done * width, width);
    for (; !Reads && count == width && done + width <= size; done += width) {
      for (int row = 0; row < width; row += 4)
        transpose_four(from + done * width + row, width, to + row * size + done, size);
    }
  }
  for (; done < size; ++done) {
    for (int row = 0; row < (Reads ? width : count); ++row) {
      if (Reads) to[done * width + row] = row < count ? from[row * size + done] : 0;
      if (!Reads) to[row * size + done] = from[done * width + row];
    }
  }
}

/// Of `count` adjacent complex numbers.
template <class T>
HWY_INLINE Point<T> load_point(const T* from, std::int64_t count) {
  constexpr hn::ScalableTag<T> d;
  const auto lower = load(from, 2 * count);
  const auto upper =
      2 * count > lanes_of<T> ? load(from + lanes_of<T>, 2 * count - lanes_of<T>) : hn::Zero(d);
  return {hn::ConcatEven(d, upper, lower), hn::ConcatOdd(d, upper, lower)};
}

template <class T>
HWY_INLINE void store_point(const Point<T>& point, T* to, std::int64_t count) {
  constexpr hn::ScalableTag<T> d;
  store(hn::InterleaveWholeLower(d, point.real, point.imaginary), to, 2 * count);
  if (2 * count > lanes_of<T>)
    store(hn::InterleaveWholeUpper(d, point.real, point.imaginary), to + lanes_of<T>,
          2 * count - lanes_of<T>);
}

template <class T>
void transform_lines(const FourierProblem& p, std::int64_t batch, std::int64_t line, int count) {
  const std::int64_t length = p.length;
  const std::int64_t lines = p.lines;
  const std::int64_t bins = p.real_roots ? length + 1 : length;
  static_assert(2 * (FourierProblem::max_length + 8) * sizeof(Point<T>) <= scratch_bytes);
  auto* x = scratch<Point<T>>();
  auto* y = x + length + 8;  // Lengths that are powers of two would share cache sets otherwise.
  const T* const input = p.input.as<T>() + 2 * batch * lines * length;
  if (p.input_order == Order::rows) {
    transpose_rows<true>(input + 2 * line * length, reinterpret_cast<T*>(x), 2 * length, count);
  } else {
    for (std::int64_t point = 0; point < length; ++point)
      x[point] = load_point(input + 2 * (point * lines + line), count);
  }
  for (std::int64_t span = 1; const int radix : p.radices) {
    if (radix == 0) break;
    const auto pass = radix == 4   ? run_pass<4, T>
                      : radix == 2 ? run_pass<2, T>
                      : radix == 3 ? run_pass<3, T>
                      : radix == 5 ? run_pass<5, T>
                                   : run_pass<0, T>;
    pass(p, radix, span, x, y);
    std::swap(x, y);
    span *= radix;
  }
  if (p.real_roots) {
    separate_reals(p, x, y);
    x = y;
  }
  T* const output = p.output.as<T>() + 2 * batch * lines * bins;
  if (p.output_order == Order::rows)
    return transpose_rows<false>(reinterpret_cast<const T*>(x), output + 2 * line * bins, 2 * bins,
                                 count);
  for (std::int64_t bin = 0; bin < bins; ++bin) {
    const std::int64_t place = 2 * (bin * lines + line);
    store_point(p.factors ? x[bin] * load_point(p.factors.as<T>() + place, count) : x[bin],
                output + place, count);
  }
}

template <class T>
void transform_items(const Fourier& kernel, std::int64_t task) {
  const FourierProblem& p = kernel.problem;
  const std::int64_t groups = ceil_div(p.lines, Fourier::lines_together);
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const auto first = static_cast<int>(item % groups * Fourier::lines_together);
    const int end = std::min(first + Fourier::lines_together, p.lines);
    for (int line = first; line < end; line += lanes_of<T>)
      transform_lines<T>(p, item / groups, line, std::min(lanes_of<T>, end - line));
  }
}

void run_fourier(const Fourier& kernel, std::int64_t task) {
  (kernel.problem.input.type == DType::float64 ? transform_items<double>
                                               : transform_items<float>)(kernel, task);
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_fourier);

void Fourier::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_fourier)(*this, task); }

}  // namespace syclone::cpu
#endif
