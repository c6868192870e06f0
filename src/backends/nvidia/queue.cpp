#include "backends/nvidia/queue.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/nvidia/call.hpp"
#include "backends/nvidia/pause.hpp"

namespace syclone::cuda {
namespace {

/// Owns one of the driver's objects.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

template <class Handle, class Create>
Owned<Handle> create(std::string_view what, CUresult (*destroy)(Handle),
                     const Create& create_handle) {
  Handle handle = nullptr;
  check(create_handle(&handle), what);
  return {handle, destroy};
}

Owned<CUevent> create_event(CUevent_flags flags = CU_EVENT_DISABLE_TIMING) {
  return create("create an event", driver().cuEventDestroy,
                [&](CUevent* event) { return driver().cuEventCreate(event, flags); });
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): callers give streams as integers.
CUstream to_handle(Stream stream) { return reinterpret_cast<CUstream>(stream); }

/// Unlike a handle, it is never given to another stream.
unsigned long long stream_id(CUstream stream) {
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "identify a stream");
  return id;
}

bool is_pinned(const void* address) {
  unsigned type = 0;
  return driver().cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        device_pointer(address)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_HOST;
}

class CudaEvent final : public Event {
 public:
  CudaEvent(CUcontext context, std::shared_ptr<CUevent_st> event)
      : context_(context), event_(std::move(event)) {}

  void wait() const override {
    const Scope scope(context_);
    check(driver().cuEventSynchronize(event_.get()), "finish a run");
  }

  void precede(Stream stream) const override {
    const Scope scope(context_);
    check(driver().cuStreamWaitEvent(to_handle(stream), event_.get(), 0), "wait for an event");
  }

 private:
  CUcontext context_;
  std::shared_ptr<CUevent_st> event_;
};

class CudaQueue final : public Queue {
 public:
  /// The context must be current.
  CudaQueue(CUcontext context, Functions& functions)
      : context_(context),
        functions_(functions),
        own_(create(
            "create a stream", driver().cuStreamDestroy,
            [](CUstream* stream) { return driver().cuStreamCreate(stream, CU_STREAM_DEFAULT); })),
        handover_(create_event()),
        current_(own_.get()) {}

  void submit(std::span<const Launch> launches) override {
    const Scope scope(context_);
    for (const Launch& launch : launches)
      KernelCall(functions_, launch).submit(stream(), &launch == launches.data());
  }

  std::unique_ptr<Recording> record(std::span<const Launch> launches,
                                    const std::function<Precedence()>& find_order) override {
    const Scope scope(context_);
    functions_.specialize(launches);
    if (launches.size() <= 2) return nullptr;  // Updating and launching a graph would cost more.
    return std::make_unique<KernelGraph>(*this, launches, find_order());
  }

  std::vector<double> time(std::span<const Launch> launches) override {
    constexpr std::size_t batch = 100;
    const Scope scope(context_);
    functions_.specialize(launches);
    std::vector<Owned<CUevent>> marks;
    while (marks.size() <= std::min(batch, launches.size()))
      marks.push_back(create_event(CU_EVENT_DEFAULT));
    std::vector<double> seconds;
    while (!launches.empty()) {
      const std::size_t count = std::min(batch, launches.size());
      // The GPU is held up while a batch is queued, or short kernels would be timed waiting for the
      // host.
      const Launch pause(gpu::Pause{200'000 + 20'000 * count});
      submit({&pause, 1});
      for (std::size_t index = 0; index <= count; ++index) {
        check(driver().cuEventRecord(marks[index].get(), stream()), "record an event");
        if (index < count) submit(launches.subspan(index, 1));
      }
      wait();
      for (std::size_t index = 0; index < count; ++index) {
        float milliseconds = 0;
        check(
            driver().cuEventElapsedTime(&milliseconds, marks[index].get(), marks[index + 1].get()),
            "time a kernel");
        seconds.push_back(milliseconds / 1e3);
      }
      launches = launches.subspan(count);
    }
    return seconds;
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const Scope scope(context_);
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream()),
          "copy memory");
    // The driver is already done with pageable memory.
    if (is_pinned(to) || is_pinned(from)) wait();
  }

  void use_stream(std::optional<Stream> stream) override {
    CUstream next = stream ? to_handle(*stream) : own_.get();
    CUstream left = std::exchange(current_, next);
    if (left != next && latest_ == Latest::on_current_stream) record_handover(left);
  }

  std::unique_ptr<Event> mark() override {
    const Scope scope(context_);
    record_handover(stream());
    return std::make_unique<CudaEvent>(context_, handover_);
  }

  void wait() override {
    if (latest_ == Latest::finished) return;
    const Scope scope(context_);
    check(latest_ == Latest::before_handover ? driver().cuEventSynchronize(handover_.get())
                                             : driver().cuStreamSynchronize(current_),
          "finish a run");
    latest_ = Latest::finished;
  }

 private:
  /// Where the queue's latest work is. An event stands for a stream that was left, as its owner
  /// may destroy it.
  enum class Latest : std::uint8_t { finished, on_current_stream, before_handover };

  /// The launches as one CUDA graph.
  class KernelGraph final : public Recording {
   public:
    KernelGraph(CudaQueue& queue, std::span<const Launch> launches, const Precedence& order)
        : queue_(queue),
          graph_(create("create a graph", driver().cuGraphDestroy,
                        [](CUgraph* graph) { return driver().cuGraphCreate(graph, 0); })),
          nodes_(add_nodes(launches, order)),
          executable_(create(
              "instantiate a graph", driver().cuGraphExecDestroy, [&](CUgraphExec* executable) {
                return driver().cuGraphInstantiateWithFlags(executable, graph_.get(), 0);
              })) {}

    void update(std::size_t index, const Launch& launch) override {
      const Scope scope(queue_.context_);
      const KernelCall call(queue_.functions_, launch);
      check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[index], &call.node()),
            "update a graph");
    }

    void replay() override {
      const Scope scope(queue_.context_);
      check(driver().cuGraphLaunch(executable_.get(), queue_.stream()), "launch a graph");
    }

   private:
    std::vector<CUgraphNode> add_nodes(std::span<const Launch> launches, const Precedence& order) {
      const CUgraphEdgeData early{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
      std::vector<CUgraphNode> nodes(launches.size());
      for (std::size_t index = 0; index < nodes.size(); ++index) {
        const KernelCall call(queue_.functions_, launches[index]);
        nodes[index] = call.add_to(graph_.get());
        for (const std::size_t before : order[index]) {
          check(call.can_start_early() ? driver().add_typed_dependencies(
                                             graph_.get(), &nodes[before], &nodes[index], &early, 1)
                                       : driver().cuGraphAddDependencies(
                                             graph_.get(), &nodes[before], &nodes[index], 1),
                "order a graph's kernels");
        }
      }
      return nodes;
    }

    CudaQueue& queue_;
    Owned<CUgraph> graph_;
    std::vector<CUgraphNode> nodes_;
    Owned<CUgraphExec> executable_;
  };

  void record_handover(CUstream stream) {
    const Scope scope(context_);
    latest_ = Latest::before_handover;
    if (handover_.use_count() > 1) handover_ = create_event();  // A mark must stay where it is.
    handover_stream_ = stream_id(stream);
    check(driver().cuEventRecord(handover_.get(), stream), "record an event");
  }

  /// The stream for new work, which comes after all earlier work.
  CUstream stream() {
    // Waiting for the stream's own event would keep the next kernel from starting early.
    if (latest_ == Latest::before_handover && stream_id(current_) != handover_stream_) {
      check(driver().cuStreamWaitEvent(current_, handover_.get(), 0), "wait for an event");
    }
    latest_ = Latest::on_current_stream;
    return current_;
  }

  CUcontext context_;
  Functions& functions_;
  Owned<CUstream> own_;
  std::shared_ptr<CUevent_st> handover_;
  unsigned long long handover_stream_ = 0;
  CUstream current_;
  Latest latest_ = Latest::finished;
};

}  // namespace

std::unique_ptr<Queue> make_queue(CUcontext context, Functions& functions) {
  const Scope scope(context);
  return std::make_unique<CudaQueue>(context, functions);
}

void order_streams(CUcontext context, Stream producer, std::optional<Stream> consumer) {
  if (consumer == producer) return;
  const Scope scope(context);
  if (!consumer) {
    check(driver().cuStreamSynchronize(to_handle(producer)), "wait for a stream");
    return;
  }
  const auto event = create_event();
  check(driver().cuEventRecord(event.get(), to_handle(producer)), "record an event");
  check(driver().cuStreamWaitEvent(to_handle(*consumer), event.get(), 0), "wait for an event");
}

}  // namespace syclone::cuda
