#include "core/fork.hpp"

#include <pthread.h>

#include <memory>

#include "core/error.hpp"

namespace syclone {
namespace {

/// A class of its own keeps `failing_as` from blaming the model or the input.
struct ForkError : Error {
  using Error::Error;
};

int depth = 0;        // Written only while the child has one thread.
std::mutex adopting;  // So that a child's own threads are not taken for the parent's.

[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] {
  ++depth;
  std::construct_at(&adopting);
});

}  // namespace

int fork_depth() { return depth; }

void Mutex::adopt() {
  if (depth_ == depth) return;
  const std::scoped_lock lock(adopting);
  if (depth_ == depth) return;
  if (!mutex_.try_lock()) {
    throw ForkError(
        "this process was forked while another thread was changing what this call needs: open "
        "the model anew, or start processes with 'spawn'");
  }
  mutex_.unlock();
  depth_ = depth;
}

}  // namespace syclone
