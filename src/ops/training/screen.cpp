#include "ops/training/screen.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/training/update.hpp"

namespace syclone::ops {
namespace {

using portable::Alarm;
using portable::ArrayShares;

/// Arrays of one type for one launch.
struct Group {
  template <class T>
  [[nodiscard]] portable::Arrays<T> bind(Binder& binder) const {
    portable::Arrays<T> bound{shares};
    for (std::size_t index = 0; index < views.size(); ++index)
      bound.elements.at(index) = binder.read(views[index]).template as<T>();
    return bound;
  }

  DType dtype;
  ArrayShares shares;
  std::vector<View> views{};
};

/// The operands from `first` up to but not including `end`, in the form that updates read them in.
std::vector<Group> make_groups(Lowering& lowering, std::size_t first, std::size_t end) {
  const std::uint32_t spread =
      lowering.emitter().target().prefers().takes_long_runs ? 1 : ArrayShares::block;
  std::vector<Group> groups;
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (std::size_t operand = first; operand < end; ++operand) {
      if (wide_type(lowering.operands()[operand].dtype) != dtype) continue;
      const View view = dense_input(lowering, operand, dtype);
      if (view.layout.size() == 0) continue;
      if (groups.empty() || groups.back().dtype != dtype ||
          groups.back().shares.length == ArrayShares::capacity)
        groups.push_back({dtype, {.spread = spread}});
      visit_wide(dtype, [&]<class T>(T) {
        groups.back().shares.append(view.layout.size(), portable::Arrays<T>::width);
      });
      groups.back().views.push_back(view);
    }
  }
  return groups;
}

View launch_alarm(Emitter& emit) {
  View alarm = emit.allocate(DType::float32, {Alarm::size});
  copy(emit, zero(emit, DType::float32), alarm);
  return alarm;
}

struct NewAlarm final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& /*operands*/) const override {
    return {DType::float32, {Alarm::size}};
  }
  View lower(Lowering& lowering) const override { return launch_alarm(lowering.emitter()); }
};

/// Operands: the alarm, the limit, and the arrays. A single array may be followed by its terms:
/// each of its elements is a sum of their elements, or of products of two.
///
/// If the terms are far smaller, they are checked first, and the array only if they are large. So
/// the gradient of a wide layer or of an embedding costs a look at one batch of activations.
struct Screen final : ir::Op {
  /// Sums of so many products of such terms stay below `portable::modest_sum`.
  static constexpr double modest_term = 1 << 15;
  static constexpr std::int64_t max_terms = 1 << 24;
  static_assert(modest_term * modest_term * max_terms * 2 < portable::modest_sum);

  explicit Screen(std::size_t terms) : terms(terms) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& /*operands*/) const override { return {}; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const std::size_t end = lowering.operands().size() - terms;
    std::optional<View> doubts;
    if (terms > 0 && terms_are_few(lowering.operands())) {
      doubts = launch_alarm(emit);
      for (const Group& group : make_groups(lowering, end, end + terms)) {
        Tensor limit = Tensor::empty(group.dtype, {});
        Sink{limit.data(), limit.dtype()}.store(0, modest_term);
        launch(emit, group, emit.constant(limit), *doubts, std::nullopt);
      }
    }
    const View alarm = lowering.input(0);
    for (const Group& group : make_groups(lowering, 2, end))
      launch(emit, group, dense_input(lowering, 1, group.dtype), alarm, doubts);
    return alarm.with({{}, {}, alarm.layout.offset});
  }

  [[nodiscard]] bool terms_are_few(const ir::Operands& operands) const {
    constexpr std::int64_t min_saving = 4;
    std::int64_t size = 0;
    for (std::size_t operand = operands.size() - terms; operand < operands.size(); ++operand)
      size += product(operands[operand].shape).value();
    return size <= std::min(max_terms, product(operands[2].shape).value() / min_saving);
  }

  static void launch(Emitter& emit, const Group& group, const View& limit, const View& alarm,
                     const std::optional<View>& doubts) {
    visit_wide(group.dtype, [&]<class T>(T) {
      emit.launch([=](Binder& bind) {
        return portable::Screen<T>{group.bind<T>(bind),
                                   bind.read(limit).as<T>(),
                                   doubts ? bind.read(*doubts).as<std::int32_t>() : nullptr,
                                   {bind.write(alarm).as<std::int32_t>()},
                                   group.shares.count};
      });
    });
  }

  std::size_t terms;
};

/// Gives both of `portable::SumSquares`'s sums, for arrays that are all summed in one type.
struct SumsOfSquares final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {wide_type(operands[0].dtype), {2}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType dtype = lowering.type().dtype;
    const std::vector<Group> groups = make_groups(lowering, 0, lowering.operands().size());
    std::int64_t count = 0;
    for (const Group& group : groups) count += group.shares.count;
    const View parts = emit.allocate(dtype, {count, 2});
    std::int64_t first = 0;
    for (const Group& group : groups) {
      const View own = parts.with(parts.layout.sliced(0, first, group.shares.count));
      visit_wide(dtype, [&]<class T>(T) {
        emit.launch([=](Binder& bind) {
          return portable::SumSquares<T>{group.bind<T>(bind), bind.write(own).as<T>(),
                                         group.shares.count};
        });
      });
      first += group.shares.count;
    }
    const View sums = launch_reduction(emit, {}, parts, {0}, dtype, dtype);
    return sums.with(sums.layout.axes(1, 2));
  }
};

Value before_views(Value x) {
  while (is_reshaping(x.node()) || x.as<Transpose>() != nullptr) x = x.input(0);
  return x;
}

/// Rows that are added to zeros by index, which is the gradient of a lookup.
bool is_scatter_on_zeros(Value x) {
  if (x.inputs().size() != 3 || !is_expansion(x.input(0).node())) return false;
  return x.input(0).input(0).scalar() == 0 && !is_float(x.input(1).dtype()) &&
         x.input(2).dtype() == x.dtype();
}

/// The terms of an array that takes longer to read than a launch of its own does.
Values find_terms(Value array) {
  constexpr std::int64_t min_elements = 3'000'000;
  const ir::Dim size = product(array.shape());
  if (!size.is_constant() || size.value() < min_elements || is_half(array.dtype())) return {};
  const Value x = before_views(array);
  if (const auto* matmul = x.as<MatMul>();
      matmul != nullptr && x.inputs().size() == 2 && std::abs(matmul->epilogue.scale) <= 1)
    return {before_views(x.input(0)), before_views(x.input(1))};
  return is_scatter_on_zeros(x) ? Values{before_views(x.input(2))} : Values{};
}

}  // namespace

Value make_alarm(Value anchor) { return ir::make<NewAlarm>({anchor}); }

Value read_alarm(Value alarm, const Values& tokens) {
  const Value findings = after(alarm, tokens);
  return pick(findings, 0, 0) + pick(findings, 0, 1);
}

Values screen(Value alarm, Value limit, Values arrays) {
  std::ranges::sort(arrays, {}, &Value::id);
  Values tokens;
  const auto add = [&](const Values& operands, const Values& terms) {
    Values all{alarm, limit};
    all.insert(all.end(), operands.begin(), operands.end());
    all.insert(all.end(), terms.begin(), terms.end());
    tokens.push_back(ir::make<Screen>(all, terms.size()));
  };
  Values waiting;
  for (const Value array : arrays) {
    if (const Values terms = find_terms(array); !terms.empty()) {
      add({array}, terms);
      continue;
    }
    waiting.push_back(array);
    if (waiting.size() == ArrayShares::capacity) add(std::exchange(waiting, {}), {});
  }
  if (!waiting.empty()) add(waiting, {});
  return tokens;
}

Value sum_of_squares(const Values& arrays) {
  Value total;
  for (const DType dtype : {DType::float32, DType::float64}) {
    Values alike;
    std::ranges::copy_if(arrays, std::back_inserter(alike),
                         [&](Value array) { return wide_type(array.dtype()) == dtype; });
    if (alike.empty()) continue;
    const Value sums = cast(ir::make<SumsOfSquares>(alike), DType::float64);
    const Value plain = pick(sums, 0, 0);
    const Value sum = select(less(plain, like(plain, HUGE_VAL)), plain,
                             pick(sums, 0, 1) / portable::shrinkage / portable::shrinkage);
    total = total ? total + sum : sum;
  }
  return total;
}

}  // namespace syclone::ops
