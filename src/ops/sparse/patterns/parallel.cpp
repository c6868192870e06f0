#include "ops/sparse/patterns/parallel.hpp"

#include <atomic>
#include <exception>

#include "device/registry.hpp"

namespace syclone::sparse {
namespace {

/// A kernel may not throw, so it keeps what its tasks do.
struct HostTasks {
  [[nodiscard]] std::int64_t tasks() const { return std::ssize(failures); }

  void run(std::int64_t task) const {
    if (task > *first_failed) return;
    try {
      (*body)(task);
    } catch (const std::exception&) {
      failures[task] = std::current_exception();
      *first_failed = std::min(first_failed->load(), task);
    }
  }

  const std::function<void(std::int64_t)>* body;
  std::span<std::exception_ptr> failures;
  std::atomic<std::int64_t>* first_failed;
};

}  // namespace

void run_tasks(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) return body(0);
  std::vector<std::exception_ptr> failures(count);
  std::atomic first_failed = count;
  const Launch launch(HostTasks{&body, failures, &first_failed});
  Device& host = open_device({});
  host.make_queue(host.capabilities(0).compute_units)->submit({&launch, 1});
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace syclone::sparse
