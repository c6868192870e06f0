#pragma once

#include <algorithm>
#include <syclone/syclone.hpp>

/// Feeds of ones, in which `open_size` stands for every size that the model leaves open.
/// Throws `Error` for a tensor of more than `max_bytes`.
inline syclone::Data make_feeds(const syclone::Session& session, std::int64_t open_size,
                                double max_bytes) {
  syclone::Data feeds;
  for (const syclone::TensorInfo& input : session.inputs()) {
    syclone::Shape shape;
    double bytes = size_of(input.dtype);
    for (const auto& extent : input.shape) {
      bytes *= static_cast<double>(
          shape.emplace_back(extent.index() == 0 ? std::get<0>(extent) : open_size));
    }
    if (bytes > max_bytes) throw syclone::Error("too large");
    if (input.dtype == syclone::DType::string) {
      const auto count = static_cast<std::size_t>(bytes) / size_of(input.dtype);
      feeds[input.name] = syclone::Tensor::of_strings(std::vector<std::string>(count, "1"), shape);
      continue;
    }
    const auto tensor = syclone::Tensor::empty(input.dtype, shape);
    std::fill_n(tensor.data<char>(), tensor.bytes(), 0);
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      if (input.dtype == syclone::DType::float32) {
        tensor.data<float>()[index] = 1;
      } else {
        tensor.data<char>()[index * size_of(input.dtype)] = 1;
      }
    }
    feeds[input.name] = input.is_sequence ? syclone::Datum(syclone::Sequence(2, tensor)) : tensor;
  }
  return feeds;
}
