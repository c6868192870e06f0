// The operator that cube_operator.cpp and cube_kernel.cpp add, through the public API.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "syclone/builder.hpp"
#include "syclone/session.hpp"

namespace syclone {
namespace {

Graph cube_graph() {
  Builder builder;
  builder.input({"x", DType::float32, {3}});
  return builder.finish({{"y", builder.call("com.microsoft.Cube", {"x"}).front().name}});
}

/// The last output, where each input is [-2, 1, 3].
std::vector<float> run_on_three_numbers(const Session& session) {
  std::vector<float> numbers{-2, 1, 3};
  Tensors feeds;
  for (const TensorInfo& input : session.inputs())
    feeds[input.name] = Tensor::borrow(numbers.data(), DType::float32, {3});
  const Tensor y = session.run({}, feeds).back();
  return {y.data<float>(), y.data<float>() + y.size()};
}

TEST(NewOperator, RunsItsTunedKernel) {
  Session session(cube_graph(), {.device = "cpu"});
  EXPECT_THAT(run_on_three_numbers(session), testing::ElementsAre(-8, 1, 27));
  EXPECT_THAT(session.prepare({}).kernels, testing::ElementsAre("cpu::Cube"));
}

TEST(NewOperator, RunsItsCompositionElsewhere) {
  Session session(cube_graph(), {.device = "toy"});
  EXPECT_THAT(run_on_three_numbers(session), testing::ElementsAre(-8, 1, 27));
  EXPECT_THAT(session.prepare({}).kernels, testing::Each(testing::StartsWith("portable::")));
}

TEST(NewOperator, HasAGradient) {
  const Session session(grad(cube_graph(), {"y"}, {"x"}), {.device = "cpu"});
  EXPECT_THAT(run_on_three_numbers(session), testing::ElementsAre(-24, 3, 81));  // 3x², times x.
}

}  // namespace
}  // namespace syclone
