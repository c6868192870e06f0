#include "runtime/plan/host_driver.hpp"

#include "runtime/plan/uploads.hpp"

namespace syclone::runtime {
namespace {

/// Holds launches back until the host needs memory, since a list costs a device less than its
/// parts. A workspace's buffers have the ids from `first_own` down.
class QueueDriver final : public HostDriver {
 public:
  QueueDriver(Device& device, const Target& target, Binder& binder, Queue& queue)
      : device_(device), target_(target), binder_(binder), queue_(queue) {}

  void read(const View& from, void* to) override {
    flush();
    queue_.copy(to, binder_.read(from).data, byte_count(from.dtype, from.shape()));
    queue_.wait();
  }

  void write(const View& to, const void* from) override {
    flush();
    queue_.copy(binder_.write(to).data, from, byte_count(to.dtype, to.shape()));
  }

  Tensor fetch(const View& from) override {
    Tensor copy(device_.allocate(byte_count(from.dtype, from.shape())), from.dtype,
                {from.shape().begin(), from.shape().end()}, device_.info().id);
    read(from, copy.data());
    return copy;
  }

  void store(const View& to, const Tensor& from) override {
    write(to, from.data());
    queue_.wait();
  }

  [[nodiscard]] DeviceId device() const override { return device_.info().id; }

  void use(Workspace& workspace) override { binder_.workspace = &workspace; }

  [[nodiscard]] const Target& target() const override { return target_; }

  View allocate(DType dtype, const Extents& shape) override {
    return keep(device_.allocate(byte_count(dtype, shape)), dtype, shape);
  }

  View shared_constant(const Tensor& tensor) override {
    return keep(device_.is_host() && misalignment(tensor.data()) == 0
                    ? std::shared_ptr<void>(std::make_shared<Tensor>(tensor), tensor.data())
                    : shared_upload(device_, queue_, tensor),
                tensor.dtype(), tensor.shape());
  }

  void flush() {
    queue_.submit(pending_);
    pending_.clear();
  }

 private:
  static constexpr BufferId first_own = -2;

  struct WorkspaceBinder final : Binder {
    explicit WorkspaceBinder(Binder& plan) : plan(plan) {}

    std::int32_t* fault_flag() override { return plan.fault_flag(); }
    std::uint64_t* draw_counter() override { return plan.draw_counter(); }
    std::int32_t* arrival_counters() override { return plan.arrival_counters(); }

    std::byte* address(const View& view, bool /*written*/) override {
      return static_cast<std::byte*>(view.buffer <= first_own
                                         ? workspace->at(first_own - view.buffer).get()
                                         : plan.write(view.with({})).data);
    }

    Binder& plan;
    Workspace* workspace = nullptr;
  };

  View keep(std::shared_ptr<void> memory, DType dtype, const Extents& shape) {
    Workspace& workspace = *binder_.workspace;
    workspace.push_back(std::move(memory));
    return {first_own - to_int32(std::ssize(workspace) - 1), dtype, Layout::dense(shape)};
  }

  void append(LaunchMaker make, const Work& /*work*/) override {
    pending_.push_back(make(binder_));
  }

  Device& device_;
  const Target& target_;
  WorkspaceBinder binder_;
  Queue& queue_;
  std::vector<Launch> pending_;
};

}  // namespace

void drive_from_host(const Procedure& procedure, Device& device, const Target& target,
                     Binder& binder, Queue& queue) {
  QueueDriver driver(device, target, binder, queue);
  procedure(driver);
  driver.flush();
}

}  // namespace syclone::runtime
