#include "ops/solvers/preconditioners/block_jacobi.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {
namespace {

/// A work-item inverts one block. Unless it is best given adjacent elements, the blocks of so many
/// neighbours are interleaved, so that their loads coalesce.
constexpr std::int32_t interleaved_blocks = 32;

}  // namespace

BlockJacobi::BlockJacobi(Emitter& emit, const Pattern& pattern, const Numbers& numbers,
                         const Options& options)
    : target_(emit.target()),
      options_(options),
      matrix_(emit, pattern),
      rows_(pattern.rows()),
      parts_(numbers.is_complex ? 2 : 1),
      size_(options.block_size * parts_),
      blocks_(ceil_div(rows_, options.block_size)),
      interleaved_(target_.prefers().takes_long_runs ? 1 : interleaved_blocks),
      inverses_(emit.allocate(DType::float64, {round_up(blocks_, interleaved_), size_, size_})),
      words_(emit.allocate(DType::uint64, {inverses_.layout.size() + block_jacobi_padding})),
      starts_(emit.allocate(DType::int32, {blocks_})),
      formats_(emit.allocate(DType::uint8, {blocks_})) {}

portable::SmallMatrices BlockJacobi::inverses(Binder& bind) const {
  return {bind.write(inverses_).as<double>(), size_, interleaved_};
}

PackedBlocks BlockJacobi::packed(Binder& bind) const {
  return {bind.write(words_).as<std::uint64_t>(), bind.read(starts_).as<std::int32_t>(),
          bind.read(formats_).as<BlockFormat>(), size_};
}

BlockJacobi::FormatCounts BlockJacobi::set_up(HostDriver& driver, const View& values) const {
  visit_wide(values.dtype, [&]<class T>(T) {
    driver.launch([&](Binder& bind) {
      return portable::InvertBlocks<T>{matrix_.with(bind, bind.read(values).as<T>()),
                                       inverses(bind),
                                       bind.write(formats_).as<BlockFormat>(),
                                       rows_,
                                       parts_,
                                       options_.adapts,
                                       static_cast<std::uint32_t>(blocks_)};
    });
  });
  std::vector<BlockFormat> formats(blocks_);
  driver.read(formats_, formats.data());
  FormatCounts counts{};
  sparse::Indices starts{0};
  for (const BlockFormat format : formats) {
    require(format != BlockFormat::singular, "the preconditioner's block at row ",
            (starts.size() - 1) * options_.block_size, " is singular or not finite");
    ++counts.at(static_cast<std::size_t>(format));
    visit_format(format, [&]<class Stored>(Stored) {
      starts.push_back(starts.back() +
                       ceil_div<int>(size_ * size_ * sizeof(Stored), sizeof(std::uint64_t)));
    });
  }
  driver.write(starts_, starts.data());
  driver.launch([&](Binder& bind) {
    return portable::PackBlocks<>{inverses(bind), packed(bind),
                                  static_cast<std::uint32_t>(blocks_) * size_};
  });
  return counts;
}

void BlockJacobi::apply(Launcher& launcher, const View& x, const View& result) const {
  visit_wide(x.dtype, [&]<class T>(T) {
    launcher.launch([=, *this](Binder& bind) {
      const BlockJacobiProblem<T> p{packed(bind), bind.read(x).as<T>(), bind.write(result).as<T>(),
                                    rows_ * parts_};
      const std::int64_t sides = x.layout.size() / p.length;
      if (auto tuned = sides == 1 ? tuned_block_jacobi<T>(target_, p, blocks_) : std::nullopt)
        return *std::move(tuned);
      return Launch(portable::ApplyBlocks<T>{p, Divisor(size_), Divisor(sides),
                                             static_cast<std::uint32_t>(x.layout.size())});
    });
  });
}

}  // namespace syclone::ops
