#include "ops/reduce/scan.hpp"

#include "ops/elementwise/map.hpp"

namespace syclone::ops {

constinit decltype(tuned_scan) tuned_scan;

void launch_scan(Emitter& emit, Fn fn, bool exclusive, const View& x, std::int64_t axis,
                 const View& result) {
  const auto [outer, length, inner] = Lines::along(x.shape(), axis);
  const ScanProblem outline{
      .fn = fn, .exclusive = exclusive, .outer = outer, .length = length, .inner = inner};
  if (tuned_scan(emit.target(), emit, outline, x, result)) return;

  // A part's product may overflow where the running one does not, so only sums are cut into blocks.
  constexpr std::int32_t block_length = 64;
  const bool is_cut =
      emit.target().is_tuned() && fn == Fn::add && outline.length > 4 * block_length;
  const std::int32_t block = is_cut ? block_length : outline.length;
  const Extents blocks{outline.outer, ceil_div(outline.length, block), outline.inner};
  const auto launch = [&](const std::optional<View>& starts, const View& output, bool only_totals) {
    visit_arithmetic(x.dtype, [&]<class T>(T) {
      using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
      emit.launch([=](Binder& bind) {
        ScanProblem problem = outline;
        problem.input = bind.read(x);
        problem.output = bind.write(output);
        return portable::Scan<Total>{problem,
                                     starts ? bind.read(*starts) : Source{},
                                     only_totals,
                                     block,
                                     Divisor(blocks[1]),
                                     Divisor(blocks[2]),
                                     static_cast<std::uint32_t>(element_count(blocks))};
      });
    });
  };
  if (!is_cut) return launch(std::nullopt, result, false);
  const DType wide = computes_in_float(x.dtype) ? DType::float32 : x.dtype;
  const View totals = emit.allocate(wide, blocks);
  const View starts = emit.allocate(wide, blocks);
  launch(std::nullopt, totals, true);
  launch_scan(emit, fn, true, totals, 1, starts);
  launch(starts, result, false);
}

}  // namespace syclone::ops
