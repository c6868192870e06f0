// Symbolic dimensions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/shape.hpp"

namespace syclone::ir {

/// The sizes that the inputs of one run give to the symbols.
using SymbolValues = std::map<std::string, std::int64_t>;

/// An integer that may depend on the sizes of a model's inputs: a polynomial in a normal form, over
/// symbols and over quotients, maxima and minima of other `Dim`s. Constants allocate nothing, so
/// one shape rule serves both the passes, on symbols, and the planner, on sizes.
class Dim {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): shape rules mix Dims and integers freely.
  Dim(std::int64_t value = 0) : constant_(value) {}

  /// The size of an input's axis. `name` is an identifier.
  static Dim symbol(const std::string& name);

  /// The same for an axis that is known not to be empty.
  static Dim positive_symbol(const std::string& name);

  /// A value that only planning will tell. It equals nothing but its own copies.
  static Dim unknown();

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  [[nodiscard]] bool is_symbol() const;

  /// Throws `Undecided` unless `is_constant`.
  [[nodiscard]] std::int64_t value() const;

  /// Whether the symbols alone decide it.
  [[nodiscard]] bool is_evaluable() const;
  [[nodiscard]] std::int64_t evaluate(const SymbolValues& symbols) const;

  /// The same formula with `replacement(name)` for each symbol. Unknowns stay as they are.
  /// `minimum`, if given, stands in for `min`.
  [[nodiscard]] Dim substitute(
      const std::function<Dim(const std::string&)>& replacement,
      const std::function<Dim(const Dim&, const Dim&)>& minimum = nullptr) const;

  /// Whether the formula has this symbol in it.
  [[nodiscard]] bool mentions(const std::string& name) const;

  /// Writes an evaluable one out, in names that `writer` chooses.
  struct Writer {
    std::function<std::string(std::int64_t)> constant;
    std::function<std::string(const std::string&)> symbol;

    /// The function is "add", "mul", "div", "max", "min" or "broadcast".
    std::function<std::string(std::string_view, const std::string&, const std::string&)> combine;
  };
  [[nodiscard]] std::string write(const Writer& writer) const;

  /// True only if that holds whatever the symbols are; likewise `==` and `differ`.
  [[nodiscard]] bool is_nonnegative() const;
  friend bool operator==(const Dim& a, const Dim& b);
  friend bool differ(const Dim& a, const Dim& b);

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);

  /// The extent that two axes broadcast to. They must not be two different constants above one.
  friend Dim broadcast(const Dim& a, const Dim& b);

  friend std::string to_string(const Dim& dim);

 private:
  struct Atom;
  struct Term;
  using Terms = std::vector<Term>;

  Dim(std::int64_t constant, Terms terms);
  static Dim of(Atom atom);
  [[nodiscard]] Terms all_terms() const;

  std::int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
};

using Dims = std::vector<Dim>;

inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

Dim product(std::span<const Dim> dims);
bool all_constant(const Dims& dims);

/// Throws `Undecided` unless `all_constant`.
Shape to_shape(const Dims& dims);
Extents to_extents(const Dims& dims);
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// NumPy's broadcasting. Throws `Error` for shapes that cannot match.
Dims broadcast_shapes(const Dims& a, const Dims& b);

}  // namespace syclone::ir
