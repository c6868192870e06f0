#include "ir/dim.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <iterator>
#include <utility>

#include "core/error.hpp"

namespace syclone::ir {
namespace {

// Expressions past these sizes become unknown, which keeps every operation cheap.
constexpr std::size_t max_terms = 16;
constexpr std::size_t max_degree = 8;
constexpr std::size_t max_key_length = 400;

// Shape arithmetic in a model wraps like any other int64 arithmetic.
std::int64_t wrapping_add(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

std::int64_t wrapping_multiply(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  require(b != 0, "shape arithmetic divides by zero");
  if (b == -1) return wrapping_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

/// A factor that is no polynomial: a symbol, an unknown, or a function of two `Dim`s.
struct Dim::Atom {
  std::string key;  ///< Its spelling, which is also its identity.
  bool evaluable = true;
  bool nonnegative = true;
  Dim (*function)(const Dim&, const Dim&) = nullptr;
  Dim left{};
  Dim right{};
  bool positive = false;

  static Dim apply(const char* name, Dim (*function)(const Dim&, const Dim&), const Dim& left,
                   const Dim& right, bool nonnegative) {
    std::string key = concat(name, "(", left, ", ", right, ")");
    if (key.size() > max_key_length) return unknown();
    const bool evaluable = left.is_evaluable() && right.is_evaluable();
    return of({std::move(key), evaluable, nonnegative, function, left, right});
  }

  static Dim apply_commutative(const char* name, Dim (*function)(const Dim&, const Dim&),
                               const Dim& a, const Dim& b, bool nonnegative) {
    const bool in_order = to_string(a) < to_string(b);
    return apply(name, function, in_order ? a : b, in_order ? b : a, nonnegative);
  }
};

struct Dim::Term {
  using Factor = std::shared_ptr<const Atom>;
  static bool before(const Factor& a, const Factor& b) { return a->key < b->key; }

  std::int64_t coefficient;
  std::vector<Factor> factors;  ///< Sorted.

  [[nodiscard]] bool precedes(const Term& other) const {
    return std::ranges::lexicographical_compare(factors, other.factors, before);
  }
};

Dim::Dim(std::int64_t constant, Terms terms) : constant_(constant) {
  std::ranges::sort(terms, &Term::precedes);
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = wrapping_add(constant_, term.coefficient);
    } else if (!merged.empty() && !merged.back().precedes(term)) {
      merged.back().coefficient = wrapping_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  const auto too_deep = [](const Term& term) { return term.factors.size() > max_degree; };
  if (merged.size() > max_terms || std::ranges::any_of(merged, too_deep)) {
    *this = unknown();
  } else if (!merged.empty()) {
    terms_ = std::make_shared<const Terms>(std::move(merged));
  }
}

Dim Dim::of(Atom atom) { return {0, {{1, {std::make_shared<const Atom>(std::move(atom))}}}}; }

Dim Dim::symbol(const std::string& name) { return of({.key = name}); }

Dim Dim::positive_symbol(const std::string& name) { return of({.key = name, .positive = true}); }

Dim Dim::unknown() {
  static std::atomic<std::int64_t> count = 0;
  return of({.key = concat("?", count++), .evaluable = false, .nonnegative = false});
}

Dim::Terms Dim::all_terms() const {
  Terms terms = terms_ ? *terms_ : Terms{};
  if (constant_ != 0) terms.push_back({constant_, {}});
  return terms;
}

std::int64_t Dim::value() const {
  if (!is_constant()) throw Undecided(concat("a size that must be fixed is ", *this));
  return constant_;
}

bool Dim::is_evaluable() const {
  return is_constant() || std::ranges::all_of(*terms_, [](const Term& term) {
           return std::ranges::all_of(term.factors, &Atom::evaluable);
         });
}

bool Dim::is_nonnegative() const {
  if (is_constant()) return constant_ >= 0;
  std::int64_t least = constant_;
  for (const Term& term : *terms_) {
    if (term.coefficient < 0 || !std::ranges::all_of(term.factors, &Atom::nonnegative))
      return false;
    if (least < 0 && std::ranges::all_of(term.factors, &Atom::positive)) least += term.coefficient;
  }
  return least >= 0;
}

bool Dim::is_symbol() const {
  if (is_constant() || terms_->front().factors.front()->function != nullptr) return false;
  return is_evaluable() && *this == symbol(terms_->front().factors.front()->key);
}

bool Dim::mentions(const std::string& name) const {
  const auto is_in = [&](const Term::Factor& atom) {
    return atom->key == name || atom->left.mentions(name) || atom->right.mentions(name);
  };
  return !is_constant() && std::ranges::any_of(*terms_, [&](const Term& term) {
    return std::ranges::any_of(term.factors, is_in);
  });
}

std::int64_t Dim::evaluate(const SymbolValues& symbols) const {
  if (is_constant()) return constant_;
  std::int64_t sum = constant_;
  for (const Term& term : *terms_) {
    std::int64_t value = term.coefficient;
    for (const auto& atom : term.factors) {
      value = wrapping_multiply(
          value, atom->function == nullptr
                     ? symbols.at(atom->key)
                     : atom->function(atom->left.evaluate(symbols), atom->right.evaluate(symbols))
                           .constant_);
    }
    sum = wrapping_add(sum, value);
  }
  return sum;
}

Dim Dim::substitute(const std::function<Dim(const std::string&)>& replacement,
                    const std::function<Dim(const Dim&, const Dim&)>& minimum) const {
  if (is_constant()) return *this;
  Dim sum = constant_;
  for (const Term& term : *terms_) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) {
      if (atom->function != nullptr) {
        const Dim left = atom->left.substitute(replacement, minimum);
        const Dim right = atom->right.substitute(replacement, minimum);
        product =
            product * (minimum && atom->key.starts_with("min(") ? minimum(left, right)
                                                                : atom->function(left, right));
      } else {
        product = product * (atom->evaluable ? replacement(atom->key) : Dim(0, {{1, {atom}}}));
      }
    }
    sum = sum + product;
  }
  return sum;
}

std::string Dim::write(const Writer& writer) const {
  std::string sum = is_constant() ? writer.constant(constant_) : "";
  for (const Term& term : is_constant() ? Terms() : all_terms()) {
    const bool is_bare = term.coefficient == 1 && !term.factors.empty();
    std::string product = is_bare ? "" : writer.constant(term.coefficient);
    for (const auto& atom : term.factors) {
      std::string factor;
      if (atom->function == nullptr) {
        factor = writer.symbol(atom->key);
      } else {
        const std::string left = atom->left.write(writer);
        factor = writer.combine(atom->key.substr(0, atom->key.find('(')), left,
                                atom->right.write(writer));
      }
      product = product.empty() ? factor : writer.combine("mul", product, factor);
    }
    sum = sum.empty() ? product : writer.combine("add", sum, product);
  }
  return sum;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_ || a.is_constant() != b.is_constant()) return false;
  return a.terms_ == b.terms_ ||
         std::ranges::equal(*a.terms_, *b.terms_, [](const Dim::Term& x, const Dim::Term& y) {
           return x.coefficient == y.coefficient && !x.precedes(y) && !y.precedes(x);
         });
}

bool differ(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_ != b.constant_;
  return (a - b - 1).is_nonnegative() || (b - a - 1).is_nonnegative();
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_add(a.constant_, b.constant_);
  Dim::Terms terms = a.all_terms();
  std::ranges::move(b.all_terms(), std::back_inserter(terms));
  return {0, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_multiply(a.constant_, b.constant_);
  Dim::Terms terms;
  for (const auto& x : a.all_terms()) {
    for (const auto& y : b.all_terms()) {
      auto& term = terms.emplace_back(wrapping_multiply(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), Dim::Term::before);
    }
  }
  return {0, std::move(terms)};
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.constant_, b.constant_);
  // Whole multiples of the divisor leave the quotient, so that equal values get equal spellings.
  Dim::Terms whole;
  if (const auto divisor = b.all_terms(); divisor.size() == 1) {
    const auto& by = divisor.front();
    for (const auto& term : a.all_terms()) {
      if (!std::ranges::includes(term.factors, by.factors, Dim::Term::before)) continue;
      auto& part = whole.emplace_back(floor_quotient(term.coefficient, by.coefficient));
      std::ranges::set_difference(term.factors, by.factors, std::back_inserter(part.factors),
                                  Dim::Term::before);
    }
  }
  Dim quotient(0, std::move(whole));
  const Dim rest = a - quotient * b;
  if (rest == 0 || (rest.is_constant() && b.is_constant())) return quotient;
  return quotient +
         Dim::Atom::apply("div", floor_div, rest, b, rest.is_nonnegative() && b.is_nonnegative());
}

Dim max(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return std::max(a.constant_, b.constant_);
  if ((a - b).is_nonnegative()) return a;
  if ((b - a).is_nonnegative()) return b;
  return Dim::Atom::apply_commutative("max", max, a, b, a.is_nonnegative() || b.is_nonnegative());
}

Dim min(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant_, b.constant_);
  if ((a - b).is_nonnegative()) return b;
  if ((b - a).is_nonnegative()) return a;
  return Dim::Atom::apply_commutative("min", min, a, b, a.is_nonnegative() && b.is_nonnegative());
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  // Broadcasting again with an operand of the first time changes nothing.
  const auto absorbs = [](const Dim& outer, const Dim& inner) {
    const auto& atom = outer.terms_->front().factors.front();
    return atom->function == broadcast && outer == Dim::of(*atom) &&
           (atom->left == inner || atom->right == inner);
  };
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  return Dim::Atom::apply_commutative("broadcast", broadcast, a, b, true);
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.constant_);
  std::string sum;
  for (const auto& term : dim.all_terms()) {
    std::string part =
        term.coefficient == 1 && !term.factors.empty() ? "" : std::to_string(term.coefficient);
    for (const auto& atom : term.factors) part += (part.empty() ? "" : "*") + atom->key;
    sum += (sum.empty() || term.coefficient < 0 ? "" : "+") + part;
  }
  return sum;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

bool all_constant(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

Shape to_shape(const Dims& dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

Extents to_extents(const Dims& dims) {
  Extents extents(dims.size(), 0);
  std::ranges::transform(dims, extents.begin(), &Dim::value);
  return extents;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  auto extent = result.end() - std::ssize(shorter);
  for (const Dim& other : shorter) {
    require(!(differ(*extent, other) && differ(*extent, 1) && differ(other, 1)), "the shapes ", a,
            " and ", b, " do not broadcast");
    *extent = broadcast(*extent, other);
    ++extent;
  }
  return result;
}

}  // namespace syclone::ir
