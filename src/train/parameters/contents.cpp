#include "train/parameters/contents.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

#include "core/shape.hpp"

namespace syclone::train {
namespace {

auto indices(std::int64_t first, std::int64_t end) {
  return std::views::iota(first, std::max(first, end));
}

}  // namespace

Contents::Contents(Tensor tensor)
    : tensor_(std::move(tensor)),
      elements_{tensor_.data(), tensor_.dtype()},
      size_(tensor_.size()),
      tolerance_(tensor_.dtype() == DType::bfloat16 ? 2e-2 : 4e-3) {
  for (const std::int64_t extent : tensor_.shape()) {
    if (extent > 1) rows_ = std::exchange(columns_, extent);
  }
}

std::optional<double> Contents::uniform_value() const {
  const auto is_first = [&](std::int64_t index) { return at(index) == at(0); };
  return std::ranges::all_of(indices(0, size_), is_first) ? std::optional(at(0)) : std::nullopt;
}

bool Contents::repeats_along(std::int64_t axis) const {
  const std::int64_t step = dense_strides(tensor_.shape())[axis];
  return std::ranges::all_of(indices(step, size_), [&](std::int64_t index) {
    return index / step % tensor_.shape()[axis] == 0 || at(index) == at(index - step);
  });
}

bool Contents::is_identity() const {
  if (rows_ == 1) return false;
  double gain = 0;
  std::int64_t spare = std::max(tensor_.shape().front(), columns_);
  return std::ranges::all_of(indices(0, size_), [&](std::int64_t index) {
    if (gain == 0) gain = at(index);
    return at(index) == 0 || (at(index) == gain && --spare >= 0);
  });
}

bool Contents::hides_scores() const {
  constexpr double hiding = -9000;  // BERT's is -10000.
  constexpr std::int64_t sample = 1 << 12;
  const std::int64_t reach = std::min(size_, std::max(columns_, sample));
  return std::ranges::any_of(indices(0, reach), [&](std::int64_t index) {
    return at(index) < hiding || at(size_ - 1 - index) < hiding;
  });
}

bool Contents::is_mask() const {
  double other = 0;
  bool has_zero = false;
  for (const std::int64_t index : indices(0, size_)) {
    const double value = at(index);
    if (index % columns_ == 0) other = 0;
    if (other == 0) other = value;
    if (value != 0 && value != other) return false;
    has_zero = has_zero || value == 0;
  }
  return has_zero;
}

/// Any wave, and nothing else, has x[i - 1] + x[i + 1] = c x[i] with c from -2 to 2.
bool Contents::are_waves(const Lines& lines) const {
  constexpr std::int64_t min_length = 4;
  constexpr std::int64_t min_checks = 6;
  if (lines.length < min_length || (lines.length - 3) * lines.count < min_checks) return false;
  std::vector<double> factors;
  for (const std::int64_t line : indices(0, lines.count)) {
    const auto x = [&](std::int64_t index) { return at(line * lines.gap + index * lines.step); };
    const auto inner = indices(1, lines.length - 1);
    double products = 0;
    double squares = 0;
    double amplitude = 0;
    for (const std::int64_t index : inner) {
      products += (x(index - 1) + x(index + 1)) * x(index);
      squares += x(index) * x(index);
      amplitude = std::max(amplitude, std::abs(x(index)));
    }
    const double factor = squares > 0 ? std::clamp(products / squares, -2.0, 2.0) : 2;
    const auto fits = [&](std::int64_t index) {
      return std::abs(x(index - 1) + x(index + 1) - factor * x(index)) <= tolerance_ * amplitude;
    };
    if (!std::ranges::all_of(inner, fits)) return false;
    factors.push_back(factor);
  }
  return std::ranges::max(factors) - std::ranges::min(factors) > tolerance_;
}

/// A sine and a cosine of each angle, in whatever order the positions are: the squares of a row
/// then average half that of the amplitude. A row for padding or for a class token is zero.
bool Contents::has_paired_waves() const {
  constexpr std::int64_t min_side = 4;
  if (std::min(rows_, columns_) < min_side) return false;
  double common = 0;
  double amplitude = 0;
  for (const std::int64_t row : indices(0, size_ / columns_)) {
    double squares = 0;
    for (const std::int64_t index : indices(row * columns_, (row + 1) * columns_)) {
      squares += at(index) * at(index);
      amplitude = std::max(amplitude, std::abs(at(index)));
    }
    if (common == 0) common = squares;
    if (squares != 0 && std::abs(squares - common) > tolerance_ * common) return false;
  }
  const double expected = amplitude * amplitude * static_cast<double>(columns_) / 2;
  return std::abs(common - expected) < tolerance_ * expected;
}

bool Contents::is_sinusoidal() const {
  return are_waves({columns_, 1, rows_, columns_}) || are_waves({rows_, columns_, columns_, 1}) ||
         has_paired_waves();
}

bool Contents::is_geometric() const {
  constexpr std::int64_t min_size = 4;
  constexpr double min_ratio = 1.05;  // Nearly equal values would pass by chance.
  if (size_ < min_size || at(0) <= 0 || at(1) <= 0) return false;
  const double ratio = at(1) / at(0);
  return std::max(ratio, 1 / ratio) > min_ratio &&
         std::ranges::all_of(indices(2, size_), [&](std::int64_t index) {
           return std::abs(at(index) - ratio * at(index - 1)) <= tolerance_ * at(index);
         });
}

bool Contents::is_regular() const {
  constexpr double finest = 32;
  constexpr std::int64_t min_steps = 4;
  const auto is_round = [&](std::int64_t index) { return std::fmod(at(index) * finest, 1) == 0; };
  // A distance from the diagonal has equal steps but for their sign.
  const auto keeps_step = [&](std::int64_t index) {
    const double step = std::abs(at(index) - at(index - 1));
    return index % columns_ < 2 ||
           std::abs(step - std::abs(at(index - 1) - at(index - 2))) <= tolerance_ * step;
  };
  return std::ranges::all_of(indices(0, size_), is_round) ||
         (columns_ > min_steps && std::ranges::all_of(indices(1, size_), keeps_step));
}

}  // namespace syclone::train
