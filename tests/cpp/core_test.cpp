#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <span>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "core/recycling.hpp"
#include "core/shape.hpp"

namespace syclone {
namespace {

TEST(Messages, KeepTheFormsThatStoredFilesHold) {
  EXPECT_EQ(concat("a", std::string("b"), std::string_view("c"), -1, true, DType::boolean),
            "abc-11bool");
  EXPECT_EQ(concat(std::vector<Shape>{{}, {2, 3}}, Extents{4}), "[[], [2, 3]][4]");
  constexpr auto largest = std::numeric_limits<std::uint64_t>::max();
  EXPECT_EQ(text(largest), std::to_string(largest));
  for (const double number : {0.1, -2.5e-7, 1e30, std::numeric_limits<double>::infinity()})
    EXPECT_EQ(text(number), std::to_string(number));
  EXPECT_EQ(significant(1.234e-9, 2), "1.2e-09");
}

template <class Class>
void expect_to_survive_a_prefix_and_a_boundary() {
  try {
    failing_as(ErrorKind::input, [] { blaming("node", [] { fail<Class>("cause ", 1); }); });
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Class& error) {
    EXPECT_STREQ(error.what(), "node: cause 1");
  }
}

TEST(Errors, KeepTheirClass) {
  expect_to_survive_a_prefix_and_a_boundary<ModelError>();
  expect_to_survive_a_prefix_and_a_boundary<InputError>();
  expect_to_survive_a_prefix_and_a_boundary<DeviceError>();
  expect_to_survive_a_prefix_and_a_boundary<OutOfMemoryError>();
  expect_to_survive_a_prefix_and_a_boundary<ConvergenceError>();
}

TEST(Errors, GetAClassAtABoundaryOnlyIfTheyHaveNone) {
  struct Cancelled : Error {
    using Error::Error;
  };
  EXPECT_THROW(failing_as(ErrorKind::model, [] { fail("cause"); }), ModelError);
  EXPECT_THROW(failing_as(ErrorKind::model, [] { throw Cancelled("by the caller"); }), Cancelled);
}

TEST(RecycledMemory, ServesAgainOnlyOnceItIsFree) {
  constexpr std::size_t bytes = 10'000'001;
  const auto filled = [](char value) {
    auto block = std::static_pointer_cast<char>(allocate_recycled(bytes));
    std::fill_n(block.get(), bytes, value);
    return block;
  };
  const auto kept = filled(1);
  const void* const freed = filled(2).get();
  const auto again = filled(3);
  const auto fresh = filled(4);
  EXPECT_EQ(again.get(), freed);
  EXPECT_EQ(std::ranges::count(std::span(kept.get(), bytes), 1), bytes);
  EXPECT_EQ(std::ranges::count(std::span(again.get(), bytes), 3), bytes);
}

TEST(DTypes, AreFoundByNameAndByNumber) {
  for (const DTypeTraits& traits : dtype_table) {
    EXPECT_EQ(&traits_of(traits.type), &traits);
    EXPECT_EQ(parse_dtype(traits.name), traits.type);
    EXPECT_EQ(dtype_from_onnx(static_cast<int>(traits.type)), traits.type);
  }
}

TEST(DTypes, HaveNoSizeIfUnknown) {
  // NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange)
  for (const int number : {0, 200, 255}) EXPECT_THROW(size_of(static_cast<DType>(number)), Error);
  // NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)
}

}  // namespace
}  // namespace syclone
