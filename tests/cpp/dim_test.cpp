#include "ir/dim.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace syclone::ir {
namespace {

struct Sample {
  Dim dim;
  std::int64_t value;
};

Sample draw(std::mt19937& random, const SymbolValues& symbols, int depth) {
  if (depth == 0) {
    const auto constant = static_cast<std::int64_t>(random() % 9) - 3;
    const std::string name = random() % 2 == 0 ? "a" : "b";
    return random() % 2 == 0 ? Sample{constant, constant}
                             : Sample{Dim::symbol(name), symbols.at(name)};
  }
  const Sample x = draw(random, symbols, depth - 1);
  const Sample y = draw(random, symbols, static_cast<int>(random() % depth));
  const auto divisor = static_cast<std::int64_t>(1 + random() % 4);
  switch (random() % 6) {
    case 0: return {x.dim + y.dim, x.value + y.value};
    case 1: return {x.dim - y.dim, x.value - y.value};
    case 2: return {x.dim * y.dim, x.value * y.value};
    case 3: return {max(x.dim, y.dim), std::max(x.value, y.value)};
    case 4: return {min(x.dim, y.dim), std::min(x.value, y.value)};
    default:
      return {floor_div(x.dim, divisor),
              std::lround(std::floor(static_cast<double>(x.value) / static_cast<double>(divisor)))};
  }
}

TEST(Dim, AgreesWithIntegerArithmetic) {
  for (unsigned seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    const SymbolValues symbols{{"a", random() % 7}, {"b", random() % 7}};
    const Sample x = draw(random, symbols, 3);
    const Sample y = draw(random, symbols, 2);
    SCOPED_TRACE(to_string(x.dim) + " and " + to_string(y.dim));
    ASSERT_EQ(x.dim.evaluate(symbols), x.value);
    ASSERT_TRUE(!x.dim.is_nonnegative() || x.value >= 0);
    ASSERT_TRUE(x.dim != y.dim || x.value == y.value);
    ASSERT_TRUE(!differ(x.dim, y.dim) || x.value != y.value);
  }
}

TEST(Dim, SubstitutesFormulasForSymbols) {
  const auto replacement = [](const std::string& name) {
    return name == "a" ? Dim::symbol("c") * 2 : Dim(3);
  };
  for (unsigned seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const std::int64_t c = random() % 4;
    const Sample x = draw(random, {{"a", 2 * c}, {"b", 3}}, 3);
    ASSERT_EQ(x.dim.substitute(replacement).evaluate({{"c", c}}), x.value) << to_string(x.dim);
  }
  const Dim unknown = Dim::unknown();
  EXPECT_EQ((unknown + Dim::symbol("b")).substitute(replacement), unknown + 3);
}

TEST(Dim, HasANormalForm) {
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  EXPECT_EQ((a + 1) * (b + 2), b * a + 2 + b + a * 2);
  EXPECT_EQ(floor_div(a * b * 768, a * 64), b * 12);
  EXPECT_NE(Dim::unknown(), Dim::unknown());
}

}  // namespace
}  // namespace syclone::ir
