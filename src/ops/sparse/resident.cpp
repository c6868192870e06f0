// Analyses of, and products with, patterns whose indices are operands, so that one graph serves
// every pattern and the host never sees them. They trust the indices, and so no file may name them.
#include "ops/sparse/portable/resident.hpp"

#include <array>

#include "ir/registry.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/sort.hpp"
#include "ops/sparse/sparse.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {
namespace {

/// An operand without columns tells a size by its rows.
std::int32_t size_in(const Lowering& lowering, std::size_t operand) {
  return to_int32(lowering.operands()[operand].shape[0].value());
}

template <std::size_t count>
std::array<View, count> take_indices(Lowering& lowering) {
  std::array<View, count> operands;
  for (std::size_t index = 0; index < count; ++index)
    operands[index] = dense_input(lowering, index, DType::int32);
  return operands;
}

/// Makes an op's first results new vectors of `size` indices.
template <std::size_t count>
std::array<View, count> give_indices(Lowering& lowering, std::int32_t size) {
  std::array<View, count> results;
  for (std::size_t index = 0; index < count; ++index) {
    results[index] = lowering.emitter().allocate(DType::int32, {size});
    lowering.give_item(index, results[index]);
  }
  return results;
}

View launch_offsets(Emitter& emit, const View& rows, std::int32_t height) {
  View offsets = emit.allocate(DType::int32, {height + 1});
  emit.launch([=](Binder& bind) {
    return portable::FindOffsets{bind.read(rows).as<std::int32_t>(), to_int32(rows.layout.size()),
                                 bind.write(offsets).as<std::int32_t>(),
                                 static_cast<std::uint32_t>(height + 1)};
  });
  return offsets;
}

/// Operands: the rows or their offsets, the columns, the height and the width. Its results are the
/// offsets, the rows, the columns, and `ReadEntries`' flags.
struct ReadPattern final : ir::Op {
  explicit ReadPattern(bool is_compressed) : is_compressed(is_compressed) {}

  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand < 2 ? ir::Role::data : ir::Role::shape;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type entries{DType::int32, operands[1].shape};
    return {.items = {{DType::int32, {operands[2].shape[0] + 1}},
                      entries,
                      entries,
                      {DType::int32, {fault_kinds}}}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const bool is_narrow = lowering.operands()[0].dtype == DType::int32 &&
                           lowering.operands()[1].dtype == DType::int32;
    const View given_rows = dense_input(lowering, 0, is_narrow ? DType::int32 : DType::int64);
    const View given_columns = dense_input(lowering, 1, given_rows.dtype);
    const std::int32_t entries = size_in(lowering, 1);
    const std::int32_t height = size_in(lowering, 2);
    const std::int32_t width = size_in(lowering, 3);
    const auto offsets =
        is_compressed ? std::optional(emit.allocate(DType::int32, {height + 1})) : std::nullopt;
    const View rows = emit.allocate(DType::int32, {entries});
    const View columns = emit.allocate(DType::int32, {entries});
    View faults = emit.allocate(DType::int32, {fault_kinds});
    copy(emit, emit.shared_constant(no_faults), faults);
    const auto launch = [&]<class Index>(Index) {
      emit.launch([=](Binder& bind) {
        const auto write = [&](const View& view) { return bind.write(view).as<std::int32_t>(); };
        return portable::ReadEntries<Index>{
            bind.read(given_rows).as<Index>(),
            bind.read(given_columns).as<Index>(),
            height,
            width,
            entries,
            offsets ? write(*offsets) : nullptr,
            write(rows),
            write(columns),
            write(faults),
            static_cast<std::uint32_t>(std::max(entries, offsets ? height + 1 : 0))};
      });
    };
    is_narrow ? launch(std::int32_t{}) : launch(std::int64_t{});
    for (std::size_t index = 0;
         const View& view :
         {offsets ? *offsets : launch_offsets(emit, rows, height), rows, columns, faults})
      lowering.give_item(index++, view);
    return faults;
  }

  static constexpr std::int64_t fault_kinds = portable::ReadEntries<std::int32_t>::kinds;

  bool is_compressed;
  Tensor no_faults = sparse::tensor_of(sparse::Indices(fault_kinds));  ///< All plans share it.
};

/// Operands: keys, and their bound as a size. Gives the positions that sort them, stably.
struct OrderBy final : ir::Op {
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::shape;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::int32, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    const View keys = dense_input(lowering, 0);
    return launch_sort(lowering.emitter(), keys.with(Layout::dense({keys.shape()[0], 1})),
                       keys.shape(), {.bound = size_in(lowering, 1)});
  }
};

/// Operands: the offsets, rows and columns of two patterns. Its results are those of
/// `MergeEntries`.
struct MergePatterns final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type entries{DType::int32, {operands[1].shape[0] + operands[4].shape[0]}};
    return {.items = {entries, entries, entries}};
  }

  View lower(Lowering& lowering) const override {
    const auto given = take_indices<6>(lowering);
    const std::int32_t first_entries = size_in(lowering, 1);
    const std::int32_t count = to_int32(std::int64_t{first_entries} + size_in(lowering, 4));
    const auto results = give_indices<3>(lowering, count);
    lowering.emitter().launch([=](Binder& bind) {
      const auto read = [&](std::size_t index) {
        return bind.read(given[index]).as<std::int32_t>();
      };
      const auto write = [&](std::size_t index) {
        return bind.write(results[index]).as<std::int32_t>();
      };
      return portable::MergeEntries{{read(0), read(1), read(2)},
                                    {read(3), read(4), read(5)},
                                    first_entries,
                                    write(0),
                                    write(1),
                                    write(2),
                                    static_cast<std::uint32_t>(count)};
    });
    return results.back();
  }
};

/// Operands: the arrays that `KeepFirsts` reads, and the positions and the height as sizes. Its
/// results are the rows, the columns, the starts and the offsets.
struct Coalesce final : ir::Op {
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand < 3 ? ir::Role::data : ir::Role::shape;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type entries{DType::int32, {operands[3].shape[0]}};
    return {.items = {entries,
                      entries,
                      {DType::int32, {entries.shape[0] + 1}},
                      {DType::int32, {operands[4].shape[0] + 1}}}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const auto given = take_indices<3>(lowering);
    const auto kept = give_indices<2>(lowering, size_in(lowering, 3));
    View starts = emit.allocate(DType::int32, {size_in(lowering, 3) + 1});
    emit.launch([=](Binder& bind) {
      const auto read = [&](const View& view) { return bind.read(view).as<std::int32_t>(); };
      const auto write = [&](const View& view) { return bind.write(view).as<std::int32_t>(); };
      return portable::KeepFirsts{read(given[0]),
                                  read(given[1]),
                                  read(given[2]),
                                  write(starts),
                                  write(kept[0]),
                                  write(kept[1]),
                                  static_cast<std::uint32_t>(given[0].layout.size())};
    });
    lowering.give_item(2, starts);
    lowering.give_item(3, launch_offsets(emit, kept[0], size_in(lowering, 4)));
    return starts;
  }
};

/// Operands: the arrays that `ListTerms` reads, and the number of terms as a size.
struct ProductTerms final : ir::Op {
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand < 3 ? ir::Role::data : ir::Role::shape;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type terms{DType::int32, {operands[3].shape[0]}};
    return {.items = {terms, terms}};
  }

  View lower(Lowering& lowering) const override {
    const View starts = dense_input(lowering, 0, DType::int64);
    const View middles = dense_input(lowering, 1, DType::int32);
    const View offsets = dense_input(lowering, 2, DType::int32);
    const std::int32_t count = size_in(lowering, 3);
    const auto results = give_indices<2>(lowering, count);
    lowering.emitter().launch([=](Binder& bind) {
      return portable::ListTerms{
          bind.read(starts).as<std::int64_t>(),      bind.read(middles).as<std::int32_t>(),
          bind.read(offsets).as<std::int32_t>(),     to_int32(middles.layout.size()),
          bind.write(results[0]).as<std::int32_t>(), bind.write(results[1]).as<std::int32_t>(),
          static_cast<std::uint32_t>(count)};
    });
    return results.back();
  }
};

/// Operands: the offsets, the indices, the values, and the dense matrix.
struct ResidentProduct final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[3].dtype, {operands[0].shape[0] - 1, operands[3].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View offsets = dense_input(lowering, 0, DType::int32);
    const View indices = dense_input(lowering, 1, DType::int32);
    const View values = dense_input(lowering, 2, type);
    const View x = dense_input(lowering, 3, type);
    View result = emit.allocate(type, lowering.shape());
    SparseMultiplier(emit, offsets, indices, type, x.shape()[1]).launch(emit, values, x, result);
    return result;
  }
};

/// Operands: the entries' rows and columns, and a dense matrix for each of the two.
struct ResidentSample final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[2].dtype, operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    const View rows = dense_input(lowering, 0, DType::int32);
    const View columns = dense_input(lowering, 1, DType::int32);
    const View u = dense_input(lowering, 2, lowering.type().dtype);
    const View v = dense_input(lowering, 3, lowering.type().dtype);
    return launch_sample(lowering.emitter(), rows, columns, u, v);
  }
};

template <class Op>
Value define_resident(const Call& call) {
  return ir::make<Op>(call.inputs);
}

template <class Op>
Values define_lists(const Call& call) {
  return ir::results_of(ir::make<Op>(call.inputs));
}

Values define_read(const Call& call) {
  return ir::results_of(ir::make<ReadPattern>(call.inputs, call.flag("compressed")));
}

[[maybe_unused]] const bool has_resident_operators = ir::register_operators({
    {"syclone.UncheckedOrder", define_resident<OrderBy>},
    {"syclone.UncheckedRead", define_read},
    {"syclone.UncheckedMerge", define_lists<MergePatterns>},
    {"syclone.UncheckedCoalesce", define_lists<Coalesce>},
    {"syclone.UncheckedTerms", define_lists<ProductTerms>},
    {"syclone.UncheckedProduct", define_resident<ResidentProduct>},
    {"syclone.UncheckedSample", define_resident<ResidentSample>},
});

}  // namespace
}  // namespace syclone::ops
