// Sorting and selecting on a GPU.
#include "backends/gpu/primitives/sort.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "ops/reduce/scan.hpp"
#include "ops/reduce/sort.hpp"

namespace syclone::gpu {
namespace {

template <class Key>
class Sorter {
 public:
  using Pass = SortPass<Key>;

  Sorter(Emitter& emit, const View& keys, const View& result, bool descending)
      : emit_(emit), from_(keys), result_(result) {
    const std::int64_t length = keys.shape().end()[-2];
    const bool is_signed = traits_of(keys.dtype).kind == DTypeKind::signed_integer;
    outline_ = {.encoding = is_float(keys.dtype) ? Pass::Encoding::floating
                            : is_signed          ? Pass::Encoding::twos_complement
                                                 : Pass::Encoding::natural,
                .descending = descending,
                .rows = to_int32(keys.layout.size() / length),
                .length = to_int32(length),
                .keep = to_int32(result.shape().back())};
  }

  /// Whether a row is one tile, or else shrinks fast if each tile passes on only what may be kept.
  [[nodiscard]] bool suits_tiles() const {
    return outline_.length <= Pass::max_tile || outline_.keep <= Pass::max_tile / 8;
  }

  void sort_in_tiles() {
    for (bool is_last = false; !is_last;) {
      const int tile_bits = ceil_log2(std::min(outline_.length, Pass::max_tile));
      outline_.tiles = Divisor(ceil_div(outline_.length, Pass::max_tile));
      is_last = outline_.tiles.value() == 1;
      const std::int32_t passed_on = outline_.tiles.value() * outline_.keep;
      launch_pass(is_last, passed_on, [tile_bits](const Pass& pass, Binder&) {
        return SortTiles<Key>{pass, tile_bits, ceil_log2(pass.keep)};
      });
      outline_.length = passed_on;
    }
  }

  void sort_by_digits(int bits) {
    // Summing so many counts in each work-group is quicker than a launch that scans them.
    constexpr std::int32_t few_tiles = 64;
    outline_.tiles = Divisor(ceil_div(outline_.length, Pass::max_tile));
    const bool scans = outline_.tiles.value() > few_tiles;
    const Extents shape{outline_.rows, outline_.tiles.value(), Radix::digits};
    for (int shift = 0; shift < bits; shift += Radix::bits) {
      const View counts = emit_.allocate(DType::int32, shape);
      emit_.launch([=, read = reader()](Binder& bind) {
        return CountDigits<Key>{read(bind), shift, bind.write(counts).as<std::int32_t>()};
      });
      const View sums = scans ? emit_.allocate(DType::int32, shape) : counts;
      if (scans) ops::launch_scan(emit_, Fn::add, false, counts, 1, sums);
      launch_pass(
          shift + Radix::bits >= bits, outline_.length, [=](const Pass& pass, Binder& bind) {
            return PlaceByDigit<Key>{pass, shift, bind.read(sums).as<std::int32_t>(), scans};
          });
    }
  }

 private:
  /// Makes a pass that has its input, but no output yet.
  [[nodiscard]] auto reader() const {
    return [outline = outline_, from = from_, has_entries = has_entries_](Binder& bind) {
      Pass pass = outline;
      pass.keys = bind.read(from);
      if (has_entries) pass.from = pass.keys.template as<SortEntry<Key>>();
      return pass;
    };
  }

  template <class Make>
  void launch_pass(bool is_last, std::int32_t row_entries, const Make& make) {
    const View to = is_last ? result_
                            : emit_.allocate(DType::int64, {outline_.rows, row_entries,
                                                            sizeof(SortEntry<Key>) / 8});
    emit_.launch([=, read = reader()](Binder& bind) {
      Pass pass = read(bind);
      if (is_last) {
        pass.positions = bind.write(to).as<std::int32_t>();
      } else {
        pass.to = bind.write(to).as<SortEntry<Key>>();
      }
      return make(pass, bind);
    });
    from_ = to;
    has_entries_ = true;
  }

  Emitter& emit_;
  Pass outline_;
  View from_;
  bool has_entries_ = false;
  View result_;
};

std::optional<View> launch_sort(Emitter& emit, const View& keys, const Shape& shape,
                                const ops::Ordering& ordering) {
  if (keys.shape().back() != 1) return std::nullopt;
  View result = emit.allocate(DType::int32, shape);
  const auto sort = [&]<class Key>(Key) {
    Sorter<Key> sorter(emit, keys, result, ordering.descending);
    if (sorter.suits_tiles()) return sorter.sort_in_tiles();
    sorter.sort_by_digits(ordering.bound ? ceil_log2(*ordering.bound + 1) : 8 * sizeof(Key));
  };
  size_of(keys.dtype) == 8 ? sort(std::uint64_t{}) : sort(std::uint32_t{});
  return result;
}

[[maybe_unused]] const bool has_sorting = ops::tuned_sort.add(kernels, launch_sort);

}  // namespace
}  // namespace syclone::gpu
