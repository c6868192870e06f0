#include "ops/host/block_jacobi.hpp"

#include "backends/cpu/sparse/accessor.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

constexpr std::int32_t warp_size = 32;

/// What `cpu::ApplyBlocks` may read past the end.
constexpr std::int64_t spare_words = 8;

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
      interleaved_(target_.kernels == KernelFamily::gpu ? warp_size : 1),
      inverses_(emit.allocate(DType::float64, {round_up(blocks_, interleaved_), size_, size_})),
      words_(emit.allocate(DType::uint64, {inverses_.layout.size() + spare_words})),
      starts_(emit.allocate(DType::int32, {blocks_})),
      formats_(emit.allocate(DType::uint8, {blocks_})) {}

portable::SmallMatrices BlockJacobi::inverses(Binder& bind) const {
  return {bind.write(inverses_).as<double>(), size_, interleaved_};
}

PackedBlocks BlockJacobi::packed(Binder& bind) const {
  return {bind.write(words_).as<std::uint64_t>(), bind.read(starts_).as<std::int32_t>(),
          bind.read(formats_).as<BlockFormat>(), size_};
}

BlockJacobi::FormatCounts BlockJacobi::set_up(HostDriver& driver,
                                              const View& values) const {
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
    return portable::PackBlocks{inverses(bind), packed(bind),
                                static_cast<std::uint32_t>(blocks_) * size_};
  });
  return counts;
}

void BlockJacobi::apply(Launcher& launcher, const View& x, const View& result) const {
  visit_wide(x.dtype, [&]<class T>(T) {
    launcher.launch([=, *this](Binder& bind) {
      const BlockJacobiProblem<T> p{packed(bind), bind.read(x).as<T>(), bind.write(result).as<T>(),
                                    rows_ * parts_};
      if (target_.kernels == KernelFamily::cpu && size_ > 2)
        return Launch(cpu::ApplyBlocks<T>{{p, {blocks_, size_ * size_, target_.compute_units}}});
      return Launch(
          portable::ApplyBlocks<T>{p, Divisor(size_), static_cast<std::uint32_t>(p.length)});
    });
  });
}

}  // namespace syclone::ops
