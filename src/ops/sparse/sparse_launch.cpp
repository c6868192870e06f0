#include "ops/sparse/sparse_launch.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/sparse/portable/sparse.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {

constinit decltype(tuned_block_limits) tuned_block_limits;
constinit decltype(tuned_times_sparse) tuned_times_sparse;
constinit decltype(solves_row_by_row) solves_row_by_row;

sparse::BlockLimits RowSums::limits(const Target& target, std::int64_t entries,
                                    std::int64_t columns) {
  if (const auto tuned = tuned_block_limits(target, columns)) return *tuned;
  // Short pieces let a small product fill the device, and long ones leave less to add up
  // afterwards.
  constexpr std::uint64_t columns_in_flight = 8192;
  const std::uint64_t share = entries * columns / (columns_in_flight * target.compute_units);
  return {32, to_int32(std::clamp<std::int64_t>(std::bit_floor(share), 32, 256))};
}

RowSums::RowSums(Emitter& emit, const sparse::Schedule& schedule, const Tensor& offsets,
                 DType sum_type, std::int64_t columns)
    : target_(emit.target()),
      blocks_(emit.shared_constant(schedule.blocks)),
      long_rows_(emit.shared_constant(schedule.long_rows)),
      offsets_(emit.shared_constant(offsets)),
      pieces_(emit.allocate(sum_type, {schedule.pieces, columns})),
      block_count_(schedule.block_count),
      long_row_count_(schedule.long_row_count) {}

BlockedRows RowSums::rows(Binder& bind) const {
  return {bind.read(blocks_).as<RowBlock>(), bind.read(offsets_).as<std::int32_t>(), block_count_};
}

void RowSums::add_pieces(Launcher& launcher, const View& result, std::int64_t stride) const {
  if (long_row_count_ == 0) return;
  const std::int64_t columns = pieces_.shape().back();
  const auto add = [&]<class Sum, class Result>(Sum, Result) {
    launcher.launch([=, *this](Binder& bind) {
      return portable::AddPieces<Sum, Result>{
          bind.read(long_rows_).as<LongRow>(),
          bind.read(pieces_).as<Sum>(),
          bind.write(result).as<Result>(),
          to_int32(stride),
          Divisor(columns),
          static_cast<std::uint32_t>(long_row_count_ * columns)};
    });
  };
  if (pieces_.dtype != result.dtype) return add(double{}, float{});
  visit_wide(result.dtype, [&]<class T>(T) { add(T{}, T{}); });
}

template <class MakeTerm>
void RowSums::launch(Launcher& launcher, const MakeTerm& term, const View& result,
                     const Work& work) const {
  using Term = std::invoke_result_t<MakeTerm, Binder&>;
  launcher.launch(
      [=, *this](Binder& bind) {
        const RowSumsProblem<Term> problem{rows(bind), term(bind),
                                           bind.write(result).as<typename Term::Result>(),
                                           bind.write(pieces_).as<typename Term::Sum>()};
        if (auto tuned = tuned_row_sums<Term>(target_, problem)) return *std::move(tuned);
        return Launch(portable::SumRows<Term>{problem, static_cast<std::uint32_t>(block_count_)});
      },
      work);
  add_pieces(launcher, result, pieces_.shape().back());
}

SparseMultiplier::SparseMultiplier(Emitter& emit, const Pattern& pattern, const Numbers& numbers,
                                   std::int64_t columns)
    : target_(emit.target()),
      numbers_(numbers),
      columns_(columns),
      indices_(emit.shared_constant(pattern.indices())),
      sums_(emit,
            sparse::schedule(pattern, RowSums::limits(emit.target(), pattern.size(), columns)),
            pattern.offsets(), numbers.is_wide ? DType::float64 : numbers.storage,
            numbers.is_complex ? 2 : columns) {}

template <class T>
void SparseMultiplier::launch_dense(Launcher& launcher, const View& values, const View& x,
                                    const View& result) const {
  constexpr int width = vector_bytes / sizeof(T);
  const std::int32_t columns = to_int32(columns_);
  const std::int32_t x_stride = to_int32(x.layout.strides.front());
  const std::int32_t result_stride = to_int32(result.layout.strides.front());
  const bool has_runs = (columns | x_stride | result_stride) % width == 0 && x.is_aligned();
  launcher.launch(
      [=, *this](Binder& bind) {
        const TimesDenseProblem<T> p{sums_.rows(bind),
                                     bind.read(indices_).as<std::int32_t>(),
                                     bind.read(values).as<T>(),
                                     bind.read(x).as<T>(),
                                     bind.write(result).as<T>(),
                                     bind.write(sums_.pieces()).as<T>(),
                                     columns,
                                     x_stride,
                                     result_stride};
        if (auto tuned = tuned_times_dense<T>(target_, p, x.shape().front()))
          return *std::move(tuned);
        const std::int64_t runs = has_runs ? columns / width : columns;
        const auto count = static_cast<std::uint32_t>(element_count(Shape{p.rows.count, runs}));
        return has_runs ? Launch(portable::TimesDense<T, width>{p, Divisor(runs), count})
                        : Launch(portable::TimesDense<T, 1>{p, Divisor(runs), count});
      },
      {2.0 * indices_.layout.size() * columns});
  sums_.add_pieces(launcher, result, result_stride);
}

void SparseMultiplier::launch(Launcher& launcher, const View& values, const View& x,
                              const View& result) const {
  const auto by_vector = [&]<class Arithmetic, class Storage>(Arithmetic, Storage) {
    const auto term = [=, indices = indices_](Binder& bind) {
      return TimesVector<Arithmetic, Storage>{{bind.read(values).as<Storage>()},
                                              {bind.read(x).as<Storage>()},
                                              bind.read(indices).as<std::int32_t>()};
    };
    sums_.launch(launcher, term, result, {2.0 * indices_.layout.size()});
  };
  visit_wide(numbers_.storage, [&]<class T>(T) {
    if (columns_ != 1) return launch_dense<T>(launcher, values, x, result);
    if (numbers_.is_complex) return by_vector(Complex<T>{}, Complex<T>{});
    numbers_.is_wide ? by_vector(double{}, T{}) : by_vector(T{}, T{});
  });
}

void launch_terms(Emitter& emit, const sparse::Product::Terms& terms,
                  const sparse::Schedule& schedule, const View& a, const View& b,
                  const View& result) {
  const View left = emit.shared_constant(terms.left);
  const View right = emit.shared_constant(terms.right);
  visit_wide(result.dtype, [&]<class T>(T) {
    const auto term = [=](Binder& bind) {
      return PairedEntries<T>{bind.read(a).as<T>(), bind.read(b).as<T>(),
                              bind.read(left).as<std::int32_t>(),
                              bind.read(right).as<std::int32_t>()};
    };
    RowSums(emit, schedule, terms.offsets, result.dtype, 1)
        .launch(emit, term, result, {2.0 * terms.left.size()});
  });
}

}  // namespace syclone::ops
