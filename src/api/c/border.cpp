#include "api/c/border.hpp"

#include <new>

namespace syclone::c {
namespace {

thread_local std::string last_error;

SycloneStatus failure(SycloneStatus status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

}  // namespace

SycloneStatus guarded(const std::function<void()>& action) noexcept {
  static_assert(SYCLONE_NO_CONVERGENCE == SYCLONE_ERROR + static_cast<int>(ErrorKind::convergence));
  try {
    action();
    return SYCLONE_OK;
  } catch (const Error& error) {
    return failure(static_cast<SycloneStatus>(SYCLONE_ERROR + static_cast<int>(kind_of(error))),
                   error.what());
  } catch (const std::bad_alloc&) {
    return failure(SYCLONE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return failure(SYCLONE_ERROR, error.what());
  } catch (...) {
    return failure(SYCLONE_ERROR, "an unknown exception was thrown");
  }
}

const Tensor& given_tensor(const SycloneValue* value, const char* name) {
  const auto* tensor = std::get_if<Tensor>(&given(value, name).datum);
  if (tensor == nullptr) fail<InputError>("'", name, "' is no tensor");
  return *tensor;
}

Data given_feeds(const SycloneFeed* feeds, std::size_t count) {
  Data data;
  for (const auto& [name, value] : given_list(feeds, count, "feeds")) {
    const std::string key = given_text(name, "name");
    require<InputError>(data.emplace(key, given(value, "value").datum).second, "input '", key,
                        "' is fed twice");
  }
  return data;
}

Tensors given_tensors(const SycloneFeed* feeds, std::size_t count) {
  Tensors tensors;
  for (const auto& [name, datum] : given_feeds(feeds, count)) {
    require<InputError>(std::holds_alternative<Tensor>(datum), "input '", name, "' is no tensor");
    tensors.emplace(name, std::get<Tensor>(datum));
  }
  return tensors;
}

}  // namespace syclone::c

const char* syclone_last_error() { return syclone::c::last_error.c_str(); }
const char* syclone_version() { return SYCLONE_VERSION; }
