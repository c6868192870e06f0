#include "devices/cuda/queue.hpp"

#include <utility>
#include <vector>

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

Owned<CUevent> create_event() {
  return create("create an event", driver().cuEventDestroy, [](CUevent* event) {
    return driver().cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
  });
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): callers give streams as integers.
CUstream to_handle(Stream stream) { return reinterpret_cast<CUstream>(stream); }

bool is_pinned(const void* address) {
  unsigned type = 0;
  return driver().cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        device_pointer(address)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_HOST;
}

/// A launch as the driver takes it. The kernel's struct is its only parameter.
struct KernelCall {
  KernelCall(Functions& functions, const Launch& launch)
      : argument(const_cast<void*>(launch.kernel())) {
    const Grid& grid = launch.grid();
    node.func = functions.find(launch);
    node.gridDimX = static_cast<unsigned>(grid.groups);
    node.blockDimX = grid.group_size;
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
    node.sharedMemBytes = grid.local_bytes;
    node.kernelParams = &argument;
  }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  void* argument;
  CUDA_KERNEL_NODE_PARAMS node{};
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
    for (const Launch& launch : launches) {
      const KernelCall call(functions_, launch);
      check(driver().cuLaunchKernel(call.node.func, call.node.gridDimX, 1, 1, call.node.blockDimX,
                                    1, 1, call.node.sharedMemBytes, stream(),
                                    call.node.kernelParams, nullptr),
            "launch a kernel");
    }
  }

  std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
    const Scope scope(context_);
    return std::make_unique<KernelGraph>(*this, launches);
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
    if (next != current_ && latest_ == Latest::on_current_stream) {
      const Scope scope(context_);
      latest_ = Latest::before_handover;
      check(driver().cuEventRecord(handover_.get(), std::exchange(current_, next)),
            "record an event");
    }
    current_ = next;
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
    KernelGraph(CudaQueue& queue, std::span<const Launch> launches)
        : queue_(queue),
          graph_(create("create a graph", driver().cuGraphDestroy,
                        [](CUgraph* graph) { return driver().cuGraphCreate(graph, 0); })),
          nodes_(add_nodes(launches)),
          executable_(create(
              "instantiate a graph", driver().cuGraphExecDestroy, [&](CUgraphExec* executable) {
                return driver().cuGraphInstantiateWithFlags(executable, graph_.get(), 0);
              })) {}

    void update(std::size_t index, const Launch& launch) override {
      const Scope scope(queue_.context_);
      const KernelCall call(queue_.functions_, launch);
      check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[index], &call.node),
            "update a graph");
    }

    void replay() override {
      const Scope scope(queue_.context_);
      check(driver().cuGraphLaunch(executable_.get(), queue_.stream()), "launch a graph");
    }

   private:
    std::vector<CUgraphNode> add_nodes(std::span<const Launch> launches) {
      std::vector<CUgraphNode> nodes(launches.size());
      for (std::size_t index = 0; index < nodes.size(); ++index) {
        const KernelCall call(queue_.functions_, launches[index]);
        const CUgraphNode* previous = index == 0 ? nullptr : &nodes[index - 1];
        check(driver().cuGraphAddKernelNode(&nodes[index], graph_.get(), previous,
                                            index == 0 ? 0 : 1, &call.node),
              "add a kernel to a graph");
      }
      return nodes;
    }

    CudaQueue& queue_;
    Owned<CUgraph> graph_;
    std::vector<CUgraphNode> nodes_;
    Owned<CUgraphExec> executable_;
  };

  /// The stream for new work, which comes after all earlier work.
  CUstream stream() {
    if (latest_ == Latest::before_handover) {
      check(driver().cuStreamWaitEvent(current_, handover_.get(), 0), "wait for an event");
    }
    latest_ = Latest::on_current_stream;
    return current_;
  }

  CUcontext context_;
  Functions& functions_;
  Owned<CUstream> own_;
  Owned<CUevent> handover_;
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
