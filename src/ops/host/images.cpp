#include "ops/host/images.hpp"

#include <dlfcn.h>

#include "core/module.hpp"
#include "ops/build.hpp"

namespace syclone::ops {
namespace {

Tensor to_grayscale(const Tensor& rgb) {
  Tensor gray = Tensor::empty(DType::uint8, {rgb.shape()[0], rgb.shape()[1], 1});
  const auto* pixel = rgb.data<const std::uint8_t>();
  // The luma of ITU-R 601, in 16 bits of fraction.
  for (std::uint8_t& level : std::span(gray.data<std::uint8_t>(), gray.size())) {
    level = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16;
    pixel += 3;
  }
  return gray;
}

ir::HostFunction prepare_image_decoder(const Call& call) {
  void* module = dlopen((module_folder() / "libsyclone_images.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "syclone_decode_image");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
  if (entry == nullptr) fail("the module for images does not load: ", dlerror());
  return [decode = reinterpret_cast<decltype(&syclone_decode_image)>(entry),
          format = choice(call, "pixel_format", {"RGB", "BGR", "Grayscale"})](
             std::span<const Tensor> inputs) {
    const Tensor& file = inputs[0];
    require(file.dtype() == DType::uint8, "its input is ", file.dtype(), ": expected uint8");
    Tensor pixels;
    decode({file.data<const std::uint8_t>(), file.bytes()}, pixels);
    auto* const bytes = pixels.data<std::uint8_t>();
    for (std::size_t at = 0, end = format == "BGR" ? pixels.bytes() : 0; at < end; at += 3)
      std::swap(bytes[at], bytes[at + 2]);
    return std::vector{format == "Grayscale" ? to_grayscale(pixels) : pixels};
  };
}

[[maybe_unused]] const bool has_image_decoder =
    ir::register_host_operators({{"ImageDecoder", prepare_image_decoder}});

}  // namespace
}  // namespace syclone::ops
