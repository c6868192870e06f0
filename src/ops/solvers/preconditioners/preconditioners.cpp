#include "ops/solvers/preconditioners/preconditioners.hpp"

#include <limits>

#include "ops/solvers/portable/vectors.hpp"
#include "ops/solvers/preconditioners/incomplete.hpp"
#include "ops/solvers/preconditioners/multigrid.hpp"

namespace syclone::ops {
namespace {

bool have_same_bits(HostDriver& driver, const View& a, const View& b, const View& flag) {
  if (a.dtype != b.dtype || a.shape() != b.shape()) return false;
  std::int32_t differs = 0;
  driver.write(flag, &differs);
  const auto launch = [&]<class Word>(Word) {
    driver.launch([&](Binder& bind) {
      return portable::Differs<Word>{bind.read(a).as<Word>(), bind.read(b).as<Word>(),
                                     bind.write(flag).as<std::int32_t>(),
                                     static_cast<std::uint32_t>(a.layout.size())};
    });
  };
  a.dtype == DType::float64 ? launch(std::uint64_t{}) : launch(std::uint32_t{});
  driver.read(flag, &differs);
  return differs == 0;
}

}  // namespace

std::shared_ptr<const BuiltPreconditioners> BuiltPreconditioners::of(const Pattern& pattern,
                                                                     const Options& options) {
  const std::string key =
      concat("preconditioner ", static_cast<int>(options.kind), " ", options.threshold, " ",
             options.fill_factor, options.is_hermitian ? " Hermitian" : "");
  return sparse::Memo::shared(pattern, key, [&] { return BuiltPreconditioners(pattern, options); });
}

sparse::Steps BuiltPreconditioners::build(const Tensor& values) const {
  const sparse::HostMatrix a = sparse::to_real_matrix(pattern_, values);
  if (options_.kind == Options::Kind::incomplete_cholesky) return sparse::incomplete_cholesky(a);
  if (options_.kind == Options::Kind::incomplete_lu)
    return sparse::incomplete_lu(a, options_.threshold, options_.fill_factor);
  return sparse::multigrid_cycle(
      a, {.strength = options_.threshold,
          .is_hermitian = options_.is_hermitian,
          .is_complex = values.shape().back() == 2,
          .epsilon = values.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon()});
}

auto BuiltPreconditioners::borrow(HostDriver& driver, const View& values, std::int64_t columns,
                                  const View& flag) const -> std::unique_ptr<Prepared> {
  std::unique_ptr<Prepared> found;
  {
    const std::scoped_lock lock(mutex_);
    const auto same = std::ranges::find_if(kept_, [&](const std::unique_ptr<Prepared>& kept) {
      driver.use(kept->memory);
      return kept->device == driver.device() &&
             have_same_bits(driver, values, kept->values_on_device, flag);
    });
    if (same != kept_.end()) {
      found = std::move(*same);
      kept_.erase(same);
    } else if (kept_.size() == max_kept) {
      kept_.pop_back();
    }
  }
  const int compute_units = driver.target().compute_units;
  if (found && found->columns == columns && found->compute_units == compute_units) return found;

  auto fresh = std::make_unique<Prepared>(driver.device(), compute_units, columns);
  driver.use(fresh->memory);
  if (found) {
    fresh->values = found->values;
    fresh->steps = found->steps;
  } else {
    fresh->values = Tensor::empty(values.dtype, {values.shape().begin(), values.shape().end()});
    driver.read(values, fresh->values.data());
    fresh->steps = std::make_shared<sparse::Steps>(build(fresh->values));
  }
  fresh->values_on_device = driver.shared_constant(fresh->values);
  fresh->runner.emplace(driver, *fresh->steps, values.dtype, columns);
  return fresh;
}

void BuiltPreconditioners::give_back(std::unique_ptr<Prepared> prepared) const {
  const std::scoped_lock lock(mutex_);
  kept_.push_front(std::move(prepared));
  if (kept_.size() > max_kept) kept_.pop_back();
}

}  // namespace syclone::ops
