// Moving, summing and multiplying complex values, by the real operators of the same names.
#include <array>

#include "ops/complex/functions.hpp"

namespace syclone::ops::planar {
namespace {

ir::Operator as_it_is(std::string_view name) {
  return {name, [name](const Call& call) { return call_real(name, call, call.inputs); }};
}

/// For an operator that is linear in all its floats together.
ir::Operator linear(std::string_view name) {
  return {name, [name](const Call& call) {
            const std::string reduction = call.get<std::string>("reduction", "none");
            require(reduction == "none" || reduction == "add", ir::no_complex);
            Values reals = call.inputs;
            Values imaginaries = call.inputs;
            for (std::size_t index = 0; index < reals.size(); ++index) {
              if (!call[index] || !is_differentiable(call[index].dtype())) continue;
              const Number z = split(call[index]);
              reals[index] = z.re;
              imaginaries[index] = z.im;
            }
            Values results = call_real(name, call, reals);
            for (auto re = results.begin(); const Value im : call_real(name, call, imaginaries)) {
              *re = join({*re, conform(im, *re)});
              ++re;
            }
            return results;
          }};
}

/// For one that is linear in each input alone. Each choice of parts is a term, unless one is zero.
ir::Operator multilinear(std::string_view name) {
  struct Term {
    Values factors;
    int turns = 0;  ///< The power of i.
  };
  return {name, [name](const Call& call) {
            constexpr std::size_t max_terms = 256;
            std::vector<Term> terms(1);
            for (const Value input : call.inputs) {
              const Number z = is_complex(input.dtype()) ? split(input) : Number{input, {}};
              const bool has_im = z.im && !is_zero(z.im);
              for (const Term& earlier : std::exchange(terms, {})) {
                if (!has_im || !is_zero(z.re)) terms.emplace_back(earlier).factors.push_back(z.re);
                if (has_im)
                  terms.emplace_back(earlier.factors, earlier.turns + 1).factors.push_back(z.im);
              }
              require(terms.size() <= max_terms, "it is past the limit of 8 complex operands");
            }
            std::array<Value, 2> sums;
            for (const auto& [factors, turns] : terms) {
              const Value product = call_real(name, call, factors).front();
              Value& sum = sums.at(turns % 2);
              sum = turns % 4 < 2 ? (sum ? sum + product : product)
                                  : (sum ? sum - product : -product);
            }
            return join({or_zeros(sums[0], sums[1]), or_zeros(sums[1], sums[0])});
          }};
}

/// Where a real sum with the same attributes puts its results.
Value shaped_like_sum(const Call& call, Value x) {
  return reshape_like(x, call_real("ReduceSum", call, {split(call[0]).re, call[1]}).front());
}

Axes reduced_axes(const Call& call) {
  const Axes axes = normalize_axes(call.fixed_list("axes", 1), call[0].rank());
  return axes.empty() && !call.flag("noop_with_empty_axes") ? all_axes(call[0].rank()) : axes;
}

/// Multiplies the halves of an axis until one element is left.
Value define_product(const Call& call) {
  Value x = call[0];
  for (const std::int64_t axis : reduced_axes(call)) {
    require(x.shape()[axis].is_constant(), "a product of complex numbers needs a fixed size");
    for (std::int64_t size = x.shape()[axis].value(); size != 1;) {
      const std::int64_t half = std::max<std::int64_t>(ceil_div<std::int64_t>(size, 2), 1);
      const auto [re, im] = split(pad_axis(x, axis, 0, 2 * half - size, 1));
      x = join(Number{narrow(re, axis, 0, half), narrow(im, axis, 0, half)} *
               Number{narrow(re, axis, half, 2 * half), narrow(im, axis, half, 2 * half)});
      size = half;
    }
  }
  const auto [re, im] = split(x);
  return join({shaped_like_sum(call, re), shaped_like_sum(call, im)});
}

Value define_log_sum_exp(const Call& call) {
  const Axes axes = reduced_axes(call);
  const Number z = split(call[0]);
  const Value top = invoke("syclone.StopGradient", {reduce(Fn::maximum, z.re, axes)});
  const Value shift = keep_if(equal(top - top, like(top, 0)), top);
  const Number powers = exp({z.re - shift, z.im});
  const auto [re, im] = log({reduce(Fn::add, powers.re, axes), reduce(Fn::add, powers.im, axes)});
  return join({shaped_like_sum(call, re + shift), shaped_like_sum(call, im)});
}

ir::Operator norm(std::string_view name) {
  return {name, [name](const Call& call) {
            return call_real(name, call, {magnitude(split(call[0])), call[1]});
          }};
}

Value define_real(const Call& call) { return split(call[0]).re; }
Value define_imaginary(const Call& call) { return split(call[0]).im; }

Value define_conjugate(const Call& call) {
  return is_complex(call[0].dtype()) ? join(conjugate(split(call[0]))) : call[0];
}

[[maybe_unused]] const bool has_linear_operators =
    ir::register_operators({
        {"syclone.Complex", [](const Call& call) { return join({call[0], call[1]}); },
         MaxInputs{2}},
        {"syclone.Conj", define_conjugate, MaxInputs{1}},
        {"syclone.Imag", define_imaginary, MaxInputs{1}},
        {"syclone.Real", define_real, MaxInputs{1}},
    }) &&
    ir::register_complex_operators({
        as_it_is("Cast"),
        as_it_is("CastLike"),
        as_it_is("Identity"),
        as_it_is("Shape"),
        as_it_is("Size"),
        as_it_is("syclone.Conj"),
        as_it_is("syclone.Imag"),
        as_it_is("syclone.Real"),
        linear("Add"),
        linear("Compress"),
        linear("Concat"),
        linear("CumSum"),
        linear("Expand"),
        linear("Flatten"),
        linear("Gather"),
        linear("GatherElements"),
        linear("GatherND"),
        linear("Mean"),
        linear("Neg"),
        linear("Pad"),
        linear("ReduceMean"),
        linear("ReduceSum"),
        linear("Reshape"),
        linear("ScatterElements"),
        linear("ScatterND"),
        linear("Slice"),
        linear("Split"),
        linear("Squeeze"),
        linear("Sub"),
        linear("Sum"),
        linear("Tile"),
        linear("Transpose"),
        linear("Trilu"),
        linear("Unsqueeze"),
        linear("Where"),
        linear("syclone.StopGradient"),
        multilinear("Einsum"),
        multilinear("MatMul"),
        multilinear("Mul"),
        norm("ReduceL1"),
        norm("ReduceL2"),
        {"ReduceLogSumExp", define_log_sum_exp},
        {"ReduceProd", define_product},
    });

}  // namespace
}  // namespace syclone::ops::planar
