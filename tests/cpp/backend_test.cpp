// The back end in tests/backends/toy, through the public API.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>

#include "backends/sycl/listing.hpp"
#include "syclone/builder.hpp"
#include "syclone/check.hpp"
#include "syclone/error.hpp"
#include "syclone/session.hpp"

namespace syclone {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

/// -(x @ x) for a square matrix.
Graph negated_square(DType dtype, std::int64_t size) {
  Builder builder;
  builder.input({"x", dtype, {size, size}});
  const std::string square = builder.call("MatMul", {"x", "x"}).front().name;
  return builder.finish({{"y", builder.call("Neg", {square}).front().name}});
}

template <class T>
std::vector<T> run_on_counting_matrix(const Session& session, DType dtype) {
  Tensor x = Tensor::empty(dtype, {2, 2});
  std::iota(x.data<T>(), x.data<T>() + 4, 1);
  const Tensor y = session.run({}, {{"x", x}}).front();
  return {y.data<T>(), y.data<T>() + y.size()};
}

TEST(ToyBackend, IsFoundByItsFolderAlone) {
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices()) names.push_back(to_string(device.id));
  EXPECT_THAT(names, Contains("toy:0"));
  EXPECT_EQ(find_device("toy").description, "a toy");
}

TEST(ToyBackend, RunsItsOwnKernelBesidePortableOnes) {
  Session session(negated_square(DType::float32, 2), {.device = "toy"});
  EXPECT_THAT(run_on_counting_matrix<float>(session, DType::float32),
              ElementsAre(-7, -10, -15, -22));
  const std::vector<std::string> kernels = session.prepare({}).kernels;
  EXPECT_EQ(kernels.back(), "toy::Negate");
  EXPECT_THAT(kernels, Contains(StartsWith("portable::")));
}

TEST(ToyBackend, FallsBackWhereItsKernelDeclines) {
  Session session(negated_square(DType::int32, 2), {.device = "toy"});
  EXPECT_THAT(run_on_counting_matrix<std::int32_t>(session, DType::int32),
              ElementsAre(-7, -10, -15, -22));
  EXPECT_THAT(session.prepare({}).kernels, Each(StartsWith("portable::")));
}

TEST(ToyBackend, LeavesOtherDevicesAlone) {
  find_device("toy");
  Session session(negated_square(DType::float32, 2), {.device = "cpu"});
  EXPECT_THAT(session.prepare({}).kernels, Each(testing::Not(StartsWith("toy::"))));
}

TEST(ToyBackend, IsHeldToItsCapabilities) {
  const auto plan = [](DType dtype, std::int64_t size) {
    return [=] { Session(negated_square(dtype, size), {.device = "toy"}).prepare({}); };
  };
  EXPECT_THAT(plan(DType::float64, 2),
              ThrowsMessage<DeviceError>(HasSubstr("toy:0 has no float64")));
  EXPECT_THAT(plan(DType::float32, 1024), ThrowsMessage<OutOfMemoryError>(HasSubstr("1048576")));
}

TEST(ToyBackend, HasAnArenaOfSeveralAllocations) {
  constexpr std::int64_t size = 200'000;  // Two such tensors are too much for one.
  Builder builder;
  builder.input({"x", DType::float32, {size}});
  const auto sorted = [&](const std::string& x, std::int64_t largest) {
    Tensor count = Tensor::empty(DType::int64, {1});
    *count.data<std::int64_t>() = size / 2;
    return builder.call("TopK", {x, builder.constant(count).name}, {{"largest", largest}}, 2)[0]
        .name;
  };
  const std::string y = builder.call("Sub", {sorted("x", 1), sorted("x", 0)}).front().name;
  Session session(builder.finish({{"y", y}}), {.device = "toy"});
  EXPECT_GT(session.prepare({}).arena_bytes, 1U << 20);

  Tensor x = Tensor::empty(DType::float32, {size});
  std::iota(x.data<float>(), x.data<float>() + size, 0.0F);
  const Tensor found = session.run({}, {{"x", x}}).front();
  for (std::int64_t index = 0; index < size / 2; ++index)
    ASSERT_EQ(found.data<float>()[index], size - 1 - 2 * index);
}

TEST(DeviceCheck, RefusesADeviceThatComputesWrongly) {
  const auto open = [] { Session(negated_square(DType::float32, 2), {.device = "toy:1"}); };
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(open, ThrowsMessage<DeviceError>(HasSubstr(
                          "toy:1 (a broken toy) is refused, as it computes wrongly: the model "
                          "'product' in fp32 has an error of")));
  }
}

TEST(DeviceCheck, ReportsOnADeviceThatIsRefused) {
  const DeviceCheck check = check_device("toy:1", 0);
  EXPECT_FALSE(check.comparisons.front().has_passed());
  EXPECT_THAT(check.comparisons.front().kernels, Contains(StartsWith("portable::Product")));
}

TEST(SyclListing, OffersEachDeviceOnce) {
  const std::array listed{
      ListedDevice{"a processor", 0, false, true}, ListedDevice{"card", 1, true, true},
      ListedDevice{"card", 1, true, true},         ListedDevice{"older card", 1, true, true},
      ListedDevice{"card", 2, true, false},        ListedDevice{"card", 2, true, false}};
  EXPECT_THAT(offer_once(listed), ElementsAre(4, 5, 3, 0));
}

}  // namespace
}  // namespace syclone
