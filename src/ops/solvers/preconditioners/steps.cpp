#include "ops/solvers/preconditioners/steps.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/solvers/portable/vectors.hpp"

namespace syclone::ops {
namespace {

using sparse::Steps;

View upload_as(Allocator& memory, const sparse::Array<double>& numbers, DType dtype) {
  if (dtype == DType::float64) return memory.shared_constant(numbers.tensor);
  const Tensor floats = Tensor::empty(DType::float32, numbers.tensor.shape());
  sparse::Ranges(floats.size()).for_each([&, to = floats.data<float>()](std::int32_t index) {
    to[index] = static_cast<float>(numbers[index]);
  });
  return memory.shared_constant(floats);
}

/// One kernel then does a whole step, and the product never goes through memory. Work-items
/// in step read far apart unless the rows are short.
bool suits_row_each(const Target& target, const Pattern& pattern) {
  const std::int32_t max_length = target.prefers().takes_long_runs ? 4096 : 16;
  const sparse::Rows rows(pattern);
  return sparse::Ranges(rows.count).find([&](std::int32_t row) {
    return rows.length(row) > max_length;
  }) < 0;
}

}  // namespace

StepRunner::StepRunner(Allocator& memory, const Steps& steps, DType dtype, std::int64_t columns)
    : steps_(steps.steps), image_(memory.allocate(dtype, {steps.lengths.front(), columns})) {
  for (const auto& [pattern, values] : steps.matrices)
    matrices_.push_back({{memory, pattern}, upload_as(memory, values, dtype)});
  for (const sparse::Array<double>& weights : steps.weights)
    weights_.push_back(upload_as(memory, weights, dtype));
  for (const std::int32_t length : steps.lengths) {
    const bool is_callers = vectors_.empty() || std::ssize(vectors_) == steps_.back().to;
    vectors_.push_back(is_callers ? View{} : memory.allocate(dtype, {length, columns}));
  }
  for (int index = 0; Matrix& matrix : matrices_) {
    const Steps::Kind use = std::ranges::find(steps_, index, &Step::matrix)->kind;
    const Pattern& pattern = steps.matrices[index++].pattern;
    if (use != Steps::Kind::relax) {
      matrix.substitution.emplace(memory, pattern, use == Steps::Kind::lower, false, columns);
    } else if (columns > 1 || !suits_row_each(memory.target(), pattern)) {
      matrix.multiplier.emplace(memory, pattern, Numbers{dtype}, columns);
    }
  }
}

void StepRunner::launch(HostDriver& driver, const View& x, const View& result) const {
  std::vector<View> vectors = vectors_;
  for (const auto& [index, view] :
       {std::pair(Steps::input, x), std::pair(steps_.back().to, result)})
    vectors[index] = view.with({image_.shape(), image_.layout.strides, view.layout.offset});
  for (const Step& step : steps_) {
    if (step.kind == Steps::Kind::relax) {
      relax(driver, step, vectors);
    } else if (const Matrix& matrix = matrices_[step.matrix]; matrix.substitution) {
      matrix.substitution->launch(driver, matrix.values, vectors[step.b], vectors[step.to]);
    }
  }
}

void StepRunner::relax(HostDriver& driver, const Step& step,
                       const std::vector<View>& vectors) const {
  const auto find = [](const auto& list, int index) {
    return index == Steps::none ? nullptr : &list[index];
  };
  const View& result = vectors[step.to];
  const Matrix* matrix = find(matrices_, step.matrix);
  const View* x = find(vectors, step.x);
  if (matrix != nullptr && matrix->multiplier) {
    const bool is_product =
        step.factor == -1 && std::max({step.base, step.weights, step.b}) == Steps::none;
    matrix->multiplier->launch(driver, matrix->values, *x, is_product ? result : image_);
    if (is_product) return;
    matrix = nullptr;
    x = &image_;
  }
  visit_wide(result.dtype, [&]<class T>(T) {
    driver.launch([&](Binder& bind) {
      const auto read = [&](const View* view) {
        return view != nullptr ? bind.read(*view).as<T>() : nullptr;
      };
      return portable::Relax<T>{
          matrix != nullptr ? matrix->pattern.with(bind, read(&matrix->values)) : SparseRows<T>{},
          read(x),
          read(find(vectors, step.b)),
          read(find(vectors, step.base)),
          read(find(weights_, step.weights)),
          static_cast<T>(step.factor),
          bind.write(result).as<T>(),
          Divisor(result.shape().back()),
          static_cast<std::uint32_t>(result.layout.size())};
    });
  });
}

}  // namespace syclone::ops
