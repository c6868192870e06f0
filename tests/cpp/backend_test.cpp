// The back end in tests/backends/toy, through the public API.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "syclone/builder.hpp"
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

}  // namespace
}  // namespace syclone
