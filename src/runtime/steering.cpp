#include "runtime/steering.hpp"

namespace syclone::runtime {
namespace {

/// Holds launches back until the host needs memory, since a list costs a device less than its
/// parts.
class QueueSteering final : public ir::Steering {
 public:
  QueueSteering(ir::Binder& binder, Queue& queue) : binder_(binder), queue_(queue) {}

  void read(const ir::View& from, void* to) override {
    flush();
    queue_.copy(to, binder_.read(from).data, byte_count(from.dtype, from.shape()));
    queue_.wait();
  }

  void write(const ir::View& to, const void* from) override {
    flush();
    queue_.copy(binder_.write(to).data, from, byte_count(to.dtype, to.shape()));
  }

  void flush() {
    queue_.submit(pending_);
    pending_.clear();
  }

 private:
  void append(ir::LaunchMaker make, const ir::Work& /*work*/) override {
    pending_.push_back(make(binder_));
  }

  ir::Binder& binder_;
  Queue& queue_;
  std::vector<Launch> pending_;
};

}  // namespace

void steer(const ir::Procedure& procedure, ir::Binder& binder, Queue& queue) {
  QueueSteering steering(binder, queue);
  procedure(steering);
  steering.flush();
}

}  // namespace syclone::runtime
