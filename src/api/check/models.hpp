// Small models that together launch each family of a GPU's kernels.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace syclone::check {

/// A graph of one output, with seeded weights and inputs.
class Sample {
 public:
  ir::Value input(const Shape& shape);
  ir::Value weight(const Shape& shape, DType dtype = DType::float32);

  ir::Graph graph;
  std::vector<Tensor> inputs;

 private:
  /// Floats are eighths from -1 to 1, which no precision rounds.
  Tensor draw(const Shape& shape, DType dtype);

  std::uint64_t drawn_ = 0;
};

struct Model {
  std::string_view name;
  ir::Value (*build)(Sample&, std::int64_t size);
  bool has_products;  ///< Else precision changes nothing.
  bool is_timed = false;
};

std::span<const Model> models();

}  // namespace syclone::check
