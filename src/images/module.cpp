// Decodes BMP, JPEG, JPEG 2000, PNG, PNM, TIFF and WebP, through Leptonica.
#include <allheaders.h>

#include <memory>

#include "core/error.hpp"
#include "ops/host/images.hpp"

namespace {

using Image = std::unique_ptr<PIX, decltype([](PIX* image) { pixDestroy(&image); })>;

[[maybe_unused]] const int severity_before = setMsgSeverity(L_SEVERITY_NONE);

}  // namespace

void syclone_decode_image(std::span<const std::uint8_t> file, syclone::Tensor& pixels) {
  const Image decoded(file.empty() ? nullptr : pixReadMem(file.data(), file.size()));
  const Image image(decoded ? pixConvertTo32(decoded.get()) : nullptr);
  syclone::require(
      image != nullptr,
      "its input is damaged, or no image in BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP");
  const int height = pixGetHeight(image.get());
  const int width = pixGetWidth(image.get());
  pixels = syclone::Tensor::empty(syclone::DType::uint8, {height, width, 3});
  auto* to = pixels.data<std::uint8_t>();
  for (const l_uint32 pixel : std::span(pixGetData(image.get()), pixels.size() / 3)) {
    for (const int shift : {L_RED_SHIFT, L_GREEN_SHIFT, L_BLUE_SHIFT}) *to++ = pixel >> shift;
  }
}
