#include "train/checkpoints/checkpoint.hpp"

#include <fstream>

#include "core/checksum.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"
#include "core/files/file.hpp"
#include "core/memory.hpp"

namespace syclone::train {
namespace {

constexpr std::string_view signature = "syclone-training";
constexpr std::uint64_t format_version = 2;

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) {
    std::error_code error;
    left_ =
        std::filesystem::file_size(path, error);  // Also refuses a pipe, before opening it waits.
    require(!error, "cannot read it: ", error.message());
    file_.open(path, std::ios::binary);
    require(file_.is_open(), "cannot read it: ", std::generic_category().message(errno));
  }

  [[nodiscard]] std::uint64_t left() const { return left_; }
  [[nodiscard]] std::uint64_t checksum() const {
    return format_ == 1 ? word_checksum_.value() : checksum_.value();
  }

  std::uint64_t format() {
    format_ = number();
    require(1 <= format_ && format_ <= format_version, "it is in format ", format_,
            ", which is damaged or from a later release");
    return format_;
  }

  /// Comes before any allocation, whose size a damaged file would otherwise choose.
  void expect(std::uint64_t bytes) const { require(bytes <= left_, "it is damaged or cut short"); }

  void read(char* to, std::uint64_t bytes) {
    expect(bytes);
    file_.read(to, static_cast<std::streamsize>(bytes));
    require(file_.good(), "cannot read it: ", std::generic_category().message(errno));
    left_ -= bytes;
    if (format_ <= 1) word_checksum_.add({to, bytes});
    if (format_ != 1) checksum_.add({to, bytes});
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    read(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

  std::string text(std::uint64_t bytes) {
    expect(bytes);
    std::string letters(bytes, '\0');
    read(letters.data(), bytes);
    return letters;
  }

  Tensor tensor() {
    const std::uint64_t code = number();
    const std::uint64_t rank = number();
    require(rank <= max_rank, "it is damaged");
    Shape shape(rank);
    for (std::int64_t& extent : shape) extent = static_cast<std::int64_t>(number());
    const DType dtype = blaming("it is damaged", [&] {
      element_count(shape);
      return dtype_from_onnx(static_cast<std::int64_t>(code));
    });
    expect(byte_count(dtype, shape));
    Tensor result = Tensor::empty(dtype, shape);
    read(result.data<char>(), result.bytes());
    return result;
  }

 private:
  std::ifstream file_;
  std::uint64_t left_ = 0;
  std::uint64_t format_ = 0;  ///< Zero until it has been read.
  Checksum checksum_;
  WordChecksum word_checksum_;
};

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Entries& entries) {
  replace_file(path, [&](const Append& append) {
    Checksum checksum;
    const auto write = [&](std::string_view bytes) {
      checksum.add(bytes);
      append(bytes);
    };
    const auto write_number = [&](std::uint64_t value) {
      write({reinterpret_cast<const char*>(&value), sizeof(value)});
    };
    write(signature);
    write_number(format_version);
    write_number(entries.size());
    for (const auto& [name, get] : entries) {
      const Tensor tensor = get();
      write_number(name.size());
      write(name);
      write_number(static_cast<std::uint64_t>(tensor.dtype()));
      write_number(tensor.shape().size());
      for (const std::int64_t extent : tensor.shape()) write_number(extent);
      write(bytes_of(tensor));
    }
    write_number(checksum.value());
  });
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  Reader reader(path);
  require(reader.left() >= signature.size() && reader.text(signature.size()) == signature,
          "it is not a Syclone checkpoint");
  Checkpoint checkpoint{reader.format()};
  for (std::uint64_t count = reader.number(); count > 0; --count) {
    const std::string name = reader.text(reader.number());
    checkpoint.entries[name] = reader.tensor();
  }
  const std::uint64_t checksum = reader.checksum();
  require(reader.number() == checksum && reader.left() == 0, "it is damaged");
  return checkpoint;
}

}  // namespace syclone::train
