#include "runtime/plan/host_driver.hpp"

namespace syclone::runtime {
namespace {

/// Holds launches back until the host needs memory, since a list costs a device less than its
/// parts.
class QueueDriver final : public HostDriver {
 public:
  QueueDriver(Binder& binder, Queue& queue) : binder_(binder), queue_(queue) {}

  void read(const View& from, void* to) override {
    flush();
    queue_.copy(to, binder_.read(from).data, byte_count(from.dtype, from.shape()));
    queue_.wait();
  }

  void write(const View& to, const void* from) override {
    flush();
    queue_.copy(binder_.write(to).data, from, byte_count(to.dtype, to.shape()));
  }

  void flush() {
    queue_.submit(pending_);
    pending_.clear();
  }

 private:
  void append(LaunchMaker make, const Work& /*work*/) override {
    pending_.push_back(make(binder_));
  }

  Binder& binder_;
  Queue& queue_;
  std::vector<Launch> pending_;
};

}  // namespace

void drive_from_host(const Procedure& procedure, Binder& binder, Queue& queue) {
  QueueDriver driver(binder, queue);
  procedure(driver);
  driver.flush();
}

}  // namespace syclone::runtime
