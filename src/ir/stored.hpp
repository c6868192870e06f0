// A weight's elements, which need not stay in memory once a device holds them in another order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/files/mapped_file.hpp"
#include "core/fork.hpp"
#include "syclone/tensor.hpp"

namespace syclone::ir {

/// A dense host tensor. Copies share it, and any number of threads may use them.
class StoredTensor {
 public:
  explicit StoredTensor(const Tensor& tensor)
      : dtype_(tensor.dtype()), shape_(tensor.shape()), contents_(std::make_shared<Contents>()) {
    contents_->get = [tensor] { return tensor; };
  }

  /// One that `read` makes whenever it is asked for, from `file` unless that is null.
  StoredTensor(DType dtype, Shape shape, std::shared_ptr<const MappedFile> file,
               std::function<Tensor()> read)
      : dtype_(dtype),
        shape_(std::move(shape)),
        file_(std::move(file)),
        contents_(std::make_shared<Contents>()) {
    contents_->get = std::move(read);
  }

  /// The file that its elements may be a view of, or null. Whoever keeps them must check that.
  [[nodiscard]] const std::shared_ptr<const MappedFile>& file() const { return file_; }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  [[nodiscard]] Tensor get() const {
    const std::scoped_lock lock(contents_->mutex);
    return contents_->get();
  }

  /// Lets go of the elements. From now on `restore` makes them whenever they are asked for.
  void release(std::function<Tensor()> restore) const {
    const std::scoped_lock lock(contents_->mutex);
    contents_->get = std::move(restore);
  }

  /// What was last made of the elements under `key`, or null once nothing uses that any more.
  [[nodiscard]] std::shared_ptr<void> find_form(const std::string& key) const {
    const std::scoped_lock lock(contents_->mutex);
    return contents_->forms[key].lock();
  }

  void note_form(const std::string& key, const std::shared_ptr<void>& form) const {
    const std::scoped_lock lock(contents_->mutex);
    contents_->forms[key] = form;
  }

 private:
  struct Contents {
    Mutex mutex;
    std::function<Tensor()> get;
    std::map<std::string, std::weak_ptr<void>> forms;
  };

  DType dtype_;
  Shape shape_;
  std::shared_ptr<const MappedFile> file_;
  std::shared_ptr<Contents> contents_;
};

}  // namespace syclone::ir
