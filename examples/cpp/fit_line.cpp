// Builds y = w x + b without a file, and trains it on points of the line y = 3 x - 1.
#include <array>
#include <iostream>
#include <syclone/syclone.hpp>

int main(int count, char** arguments) try {
  using syclone::DType;
  using syclone::Tensor;
  if (count != 2) throw syclone::Error("usage: fit_line DEVICE");

  float zero = 0;
  const Tensor start = Tensor::borrow(&zero, DType::float32, {1});
  syclone::Builder builder;
  builder.input({"x", DType::float32, {"points"}});
  builder.weight("w", start);
  builder.weight("b", start);
  const auto product = builder.call("Mul", {"x", "w"}).front();
  const auto sum = builder.call("Add", {product.name, "b"}).front();

  syclone::Trainer trainer(
      builder.finish({{"y", sum.name}}),
      {.loss = "mse", .optimizer = syclone::SGD{.lr = 0.2}, .session = {.device = arguments[1]}});
  std::array x{-1.0F, 0.0F, 1.0F, 2.0F};
  std::array y{-4.0F, -1.0F, 2.0F, 5.0F};
  const syclone::Batch points{{{"x", Tensor::borrow(x.data(), DType::float32, {x.size()})}},
                              Tensor::borrow(y.data(), DType::float32, {y.size()})};
  while (trainer.steps() < 60) trainer.step(points);
  for (const auto& [name, weight] : trainer.weights())
    std::cout << name << " = " << *weight.data<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
