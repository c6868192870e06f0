#include "backends/nvidia/call.hpp"

#include <array>
#include <cstring>

#include "backends/gpu/kernels.hpp"
#include "backends/nvidia/tensor_map.hpp"
#include "core/error.hpp"

namespace syclone::cuda {
namespace {

using gpu::TensorMap;

CUtensorMap encode(const TensorMap& map) {
  CUtensorMap encoded{};
  if (map.kind == TensorMap::Kind::absent) return encoded;
  const auto size = static_cast<cuuint32_t>(size_of(map.dtype));
  const CUtensorMapDataType type = map.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : size == 4        ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                   : size == 2        ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                      : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  std::array<cuuint64_t, 4> extents{};
  std::array<cuuint64_t, 3> strides{};
  std::ranges::copy(map.extents, extents.begin());
  std::ranges::transform(map.strides, strides.begin(),
                         [&](std::int64_t stride) { return stride * size; });
  const std::array<cuuint32_t, 4> box{gpu::row_bytes / size, static_cast<cuuint32_t>(map.box_rows),
                                      1, 1};
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  void* const data = const_cast<void*>(map.data);
  constexpr auto interleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  constexpr auto zeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  if (map.kind != TensorMap::Kind::windows) {
    const cuuint32_t rank = map.kind == TensorMap::Kind::stacks ? 4 : 3;
    check(driver().cuTensorMapEncodeTiled(&encoded, type, rank, data, extents.data(),
                                          strides.data(), box.data(), steps.data(), interleave,
                                          swizzle, promotion, zeros),
          "describe a matrix");
  } else {
    std::ranges::copy(map.step, steps.begin() + 1);
    check(driver().cuTensorMapEncodeIm2col(&encoded, type, 4, data, extents.data(), strides.data(),
                                           map.first_origin.data(), map.overhang.data(), box[0],
                                           box[1], steps.data(), interleave, swizzle, promotion,
                                           zeros),
          "describe an image");
  }
  return encoded;
}

}  // namespace

KernelCall::KernelCall(Functions& functions, const Launch& launch)
    : function_(functions.find(launch)),
      start_(launch.start()),
      argument_(const_cast<void*>(launch.kernel())) {
  Grid grid = launch.grid();
  if (const auto key = MapKey::of(launch)) {
    if (CUfunction generated = functions.find_generated(*key)) {
      function_.handle = generated;
      grid = key->grid(launch);
    }
  }
  if (grid.descriptors > 0) {
    static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
    encoded_.assign(launch.bytes().begin(), launch.bytes().end());
    argument_ = encoded_.data();
    for (std::size_t at = 0; at < grid.descriptors * sizeof(TensorMap); at += sizeof(TensorMap)) {
      TensorMap map;
      std::memcpy(&map, &encoded_[at], sizeof(map));
      const CUtensorMap encoded = encode(map);
      std::memcpy(&encoded_[at], &encoded, sizeof(encoded));
    }
  }
  cluster_.clusterDim = {static_cast<unsigned>(grid.cluster_size), 1, 1};
  node_.func = function_.handle;
  node_.gridDimX = static_cast<unsigned>(grid.groups);
  node_.blockDimX = grid.group_size;
  node_.gridDimY = node_.gridDimZ = node_.blockDimY = node_.blockDimZ = 1;
  node_.sharedMemBytes = grid.local_bytes;
  node_.kernelParams = &argument_;
}

void KernelCall::submit(CUstream stream, bool is_first) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (cluster_.clusterDim.x > 1)
    attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value = cluster_};
  if (can_start_early() && (!is_first || start_ == Start::early)) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{
      node_.gridDimX,    1,    1, node_.blockDimX, 1, 1, node_.sharedMemBytes, stream,
      attributes.data(), count};
  check(driver().cuLaunchKernelEx(&config, node_.func, node_.kernelParams, nullptr),
        "launch a kernel");
}

CUgraphNode KernelCall::add_to(CUgraph graph) const {
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, graph, nullptr, 0, &node_), "add a kernel to a graph");
  if (cluster_.clusterDim.x > 1) {
    check(driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                 &cluster_),
          "form clusters");
  }
  return node;
}

}  // namespace syclone::cuda
