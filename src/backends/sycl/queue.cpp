#include "backends/sycl/queue.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "backends/gpu/kernels/table.hpp"

namespace syclone {
namespace {

namespace graphs = sycl::ext::oneapi::experimental;

void rethrow_first(const sycl::exception_list& errors) {
  if (errors.size() != 0) std::rethrow_exception(*errors.begin());
}

class SyclQueue final : public Queue {
 public:
  SyclQueue(const sycl::context& context, const sycl::device& device)
      : queue_(context, device, rethrow_first, sycl::property::queue::in_order()) {}

  void submit(std::span<const Launch> launches) override {
    for (const Launch& launch : launches) {
      const auto found = gpu::kernel_table().find(launch.symbol());
      if (found == gpu::kernel_table().end())
        fail<DeviceError>("the sycl module lacks the kernel ", launch.name());
      checked([&] { found->second(queue_, launch); });
    }
  }

  std::unique_ptr<Recording> record(std::span<const Launch> launches,
                                    const std::function<Precedence()>& /*find_order*/) override {
    const sycl::device device = queue_.get_device();
    // Intel's runtime for CPUs runs a graph on one core.
    const bool would_idle =
        device.is_cpu() && device.get_info<sycl::info::device::max_compute_units>() > 1;
    if (would_idle || !device.has(sycl::aspect::ext_oneapi_limited_graph)) return nullptr;
    return std::make_unique<Graphs>(*this, launches);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) checked([&] { queue_.memcpy(to, from, bytes).wait_and_throw(); });
  }

  void wait() override {
    checked([&] { queue_.wait_and_throw(); });
  }

 private:
  /// Few runtimes can change a graph's arguments. So a launch whose addresses have once moved is
  /// submitted by itself from then on, and those between such launches are graphs.
  class Graphs final : public Recording {
   public:
    Graphs(SyclQueue& queue, std::span<const Launch> launches)
        : queue_(queue), launches_(launches.begin(), launches.end()), moves_(launches.size()) {}

    void update(std::size_t index, const Launch& launch) override {
      launches_[index] = launch;
      if (moves_[index]) return;
      moves_[index] = true;
      queue_.wait();
      parts_.clear();
    }

    void replay() override {
      checked([&] {
        if (parts_.empty()) parts_ = record_parts();
        for (const Part& part : parts_) {
          if (part.graph) {
            queue_.queue_.ext_oneapi_graph(*part.graph);
          } else {
            queue_.submit(part.launches);
          }
        }
      });
    }

   private:
    struct Part {
      std::span<const Launch> launches;
      std::optional<graphs::command_graph<graphs::graph_state::executable>> graph{};
    };

    [[nodiscard]] std::vector<Part> record_parts() const {
      constexpr std::size_t min_launches = 3;  // Fewer cost less than a graph.
      std::vector<Part> parts;
      for (auto first = moves_.begin(); first != moves_.end();) {
        const auto end = std::find(first, moves_.end(), !*first);
        Part& part = parts.emplace_back(
            Part{std::span(launches_).subspan(first - moves_.begin(), end - first)});
        if (!*first && part.launches.size() >= min_launches) {
          // A queue of its own cannot be left recording by an error.
          SyclQueue recorder(queue_.queue_.get_context(), queue_.queue_.get_device());
          graphs::command_graph graph(recorder.queue_);
          graph.begin_recording(recorder.queue_);
          recorder.submit(part.launches);
          graph.end_recording();
          part.graph = graph.finalize();
        }
        first = end;
      }
      return parts;
    }

    SyclQueue& queue_;
    std::vector<Launch> launches_;
    std::vector<bool> moves_;
    std::vector<Part> parts_;
  };

  sycl::queue queue_;
};

}  // namespace

std::unique_ptr<Queue> make_sycl_queue(const sycl::context& context, const sycl::device& device) {
  return checked([&] { return std::make_unique<SyclQueue>(context, device); });
}

std::map<std::string_view, gpu::Submit>& gpu::kernel_table() {
  static std::map<std::string_view, Submit> table;
  return table;
}

}  // namespace syclone
