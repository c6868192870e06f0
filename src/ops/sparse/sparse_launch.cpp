#include "ops/sparse/sparse_launch.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/sparse/portable/resident.hpp"
#include "ops/sparse/portable/sparse.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {
namespace {

std::vector<SolveStage> group_levels(const sparse::Levels& levels, std::int32_t wide) {
  const sparse::IndexSpan starts = sparse::span_of(levels.starts);
  std::vector<SolveStage> stages;
  for (std::int32_t level = 0; level < levels.count(); ++level) {
    const bool is_wide = starts[level + 1] - starts[level] >= wide;
    if (is_wide || stages.empty() || stages.back().is_wide)
      stages.push_back({level, 0, starts[level], 0, is_wide});
    ++stages.back().levels;
    stages.back().end = starts[level + 1];
  }
  return stages;
}

template <class T>
Launch launch_for(const Target& target, const TriangularProblem<T>& p, const SolveStage& stage,
                  const std::int32_t* starts) {
  if (auto tuned = tuned_substitution<T>(target, p, stage, starts)) return *std::move(tuned);
  const std::int32_t size = stage.end - stage.first;
  return Launch(
      portable::Substitute<T>{p, stage.first, stage.is_wide ? 1 : size,
                              static_cast<std::uint32_t>(stage.is_wide ? size : 1) * p.columns});
}

}  // namespace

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

RowSums::RowSums(Allocator& memory, const sparse::Schedule& schedule, const Tensor& offsets,
                 DType sum_type, std::int64_t columns)
    : target_(memory.target()),
      blocks_(memory.shared_constant(schedule.blocks)),
      long_rows_(memory.shared_constant(schedule.long_rows)),
      offsets_(memory.shared_constant(offsets)),
      pieces_(memory.allocate(sum_type, {schedule.pieces, columns})),
      block_count_(schedule.block_count),
      long_row_count_(schedule.long_row_count) {}

RowSums::RowSums(Emitter& emit, const View& offsets, std::int64_t entries, DType sum_type,
                 std::int64_t columns)
    : target_(emit.target()), offsets_(offsets) {
  // These blocks can be twice as large as they are meant to be, which tuned kernels cannot hold.
  const sparse::BlockLimits most = limits(target_, entries, columns);
  const std::int32_t divisor = tuned_block_limits(target_, columns) ? 2 : 1;
  const std::int32_t piece = most.piece / divisor;
  const std::int32_t span = std::min(most.size / divisor, piece);
  const std::int32_t rows = to_int32(offsets.layout.size() - 1);
  long_row_count_ = to_int32(ceil_div(entries, piece));
  block_count_ = to_int32(long_row_count_ + ceil_div(rows + entries, span));
  blocks_ = emit.allocate(DType::int32, {block_count_, sizeof(RowBlock) / sizeof(std::int32_t)});
  long_rows_ =
      emit.allocate(DType::int32, {long_row_count_, sizeof(LongRow) / sizeof(std::int32_t)});
  pieces_ = emit.allocate(sum_type, {long_row_count_ + 1, columns});
  emit.launch([=, *this](Binder& bind) {
    return portable::DivideRows{bind.read(offsets_).as<std::int32_t>(),
                                rows,
                                span,
                                piece,
                                long_row_count_,
                                bind.write(blocks_).as<RowBlock>(),
                                bind.write(long_rows_).as<LongRow>(),
                                static_cast<std::uint32_t>(block_count_)};
  });
}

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

SparseMultiplier::SparseMultiplier(Allocator& memory, const Pattern& pattern,
                                   const Numbers& numbers, std::int64_t columns)
    : target_(memory.target()),
      numbers_(numbers),
      columns_(columns),
      indices_(memory.shared_constant(pattern.indices())),
      sums_(memory,
            sparse::schedule(pattern, RowSums::limits(memory.target(), pattern.size(), columns)),
            pattern.offsets(), numbers.is_wide ? DType::float64 : numbers.storage,
            numbers.is_complex ? 2 : columns) {}

SparseMultiplier::SparseMultiplier(Emitter& emit, const View& offsets, const View& indices,
                                   DType dtype, std::int64_t columns)
    : target_(emit.target()),
      numbers_{dtype},
      columns_(columns),
      indices_(indices),
      sums_(emit, offsets, indices.layout.size(), dtype, columns) {}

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
        const auto p = sums_.times_dense<T>(bind, indices_, values, x, result);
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

Substitution::Substitution(Allocator& memory, const Pattern& triangle, bool lower,
                           bool unit_diagonal, std::int64_t columns)
    : target_(memory.target()),
      matrix_(memory, triangle),
      singular_row_(memory.allocate(DType::int32, {})),
      stages_{{0, 0, 0, triangle.rows(), false}},
      columns_(to_int32(columns)),
      is_lower_(lower),
      unit_diagonal_(unit_diagonal) {
  constexpr std::int32_t wide_level = 1024;
  if (solves_row_by_row(target_, target_, triangle, lower, columns)) return;
  const sparse::Levels& levels = sparse::levels(triangle, lower);
  order_ = memory.shared_constant(levels.order);
  starts_ = memory.shared_constant(levels.starts);
  stages_ = group_levels(levels, wide_level / std::min(columns_, 4));
}

void Substitution::launch(HostDriver& driver, const View& values, const View& b,
                          const View& x) const {
  visit_wide(values.dtype, [&]<class T>(T) {
    for (const SolveStage& stage : stages_) {
      driver.launch([&](Binder& bind) {
        const auto read = [&](const std::optional<View>& view) {
          return view ? bind.read(*view).as<std::int32_t>() : nullptr;
        };
        const TriangularProblem<T> p{matrix_.with(bind, bind.read(values).as<T>()),
                                     bind.read(b).as<T>(),
                                     bind.write(x).as<T>(),
                                     read(order_),
                                     bind.write(singular_row_).as<std::int32_t>(),
                                     stages_.back().end,
                                     columns_,
                                     is_lower_,
                                     unit_diagonal_};
        return launch_for(target_, p, stage, read(starts_));
      });
    }
  });
}

View launch_sample(Emitter& emit, const View& rows, const View& columns, const View& u,
                   const View& v) {
  const std::int32_t entries = to_int32(rows.layout.size());
  const std::int32_t depth = to_int32(u.shape()[1]);
  View result = emit.allocate(u.dtype, {entries});
  visit_wide(u.dtype, [&]<class T>(T) {
    const auto make = [=, target = emit.target()](Binder& bind) {
      const SampleProblem<T> p{bind.read(rows).as<std::int32_t>(),
                               bind.read(columns).as<std::int32_t>(),
                               bind.read(u).as<T>(),
                               bind.read(v).as<T>(),
                               bind.write(result).as<T>(),
                               depth,
                               entries};
      if (auto tuned = tuned_sample_product<T>(target, p)) return *std::move(tuned);
      return Launch(portable::SampleProduct<T>{p, static_cast<std::uint32_t>(entries)});
    };
    emit.launch(make, {2.0 * entries * depth});
  });
  return result;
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
