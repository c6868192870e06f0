#include "runtime/exec/queued_run.hpp"

#include <algorithm>
#include <limits>

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "ops/movement/portable/conclude.hpp"
#include "syclone/stream.hpp"

namespace syclone {
namespace runtime {
namespace {

using portable::Conclude;
using Status = QueuedRun::Status;

constexpr std::int32_t no_verdict = std::numeric_limits<std::int32_t>::min();

/// The bits of a NaN, or of the integer that is furthest from zero.
std::uint64_t poison_for(DType dtype) {
  const DTypeTraits& traits = traits_of(dtype);
  if (traits.kind == DTypeKind::boolean) return 0;
  const std::uint64_t top = std::uint64_t{1} << (traits.bits - 1);
  const bool is_top_alone =
      traits.kind == DTypeKind::signed_integer || std::cmp_equal(traits.minifloat.nan, top);
  return is_top_alone ? top : top | (top - 1);
}

/// As many launches as the lists need. All causes come before the first output.
std::vector<Launch> split_conclusion(std::int32_t* fault_flag, std::int32_t* verdict,
                                     std::span<const std::int32_t* const> causes,
                                     std::span<const Tensor> outputs) {
  std::vector<Launch> launches;
  Conclude kernel{.fault_flag = fault_flag};
  const auto start_next = [&] {
    launches.emplace_back(std::exchange(kernel, {.fault_flag = fault_flag}));
  };
  for (const std::int32_t* cause : causes) {
    if (kernel.cause_count == std::ssize(kernel.causes)) start_next();
    kernel.causes.at(kernel.cause_count++) = cause;
  }
  for (const Tensor& output : outputs) {
    if (kernel.output_count == std::ssize(kernel.outputs)) start_next();
    const DType type = real_type(output.dtype());
    kernel.outputs.at(kernel.output_count++) = {
        output.data(), poison_for(type),
        to_int32(static_cast<std::int64_t>(output.bytes()) / size_of(type)), size_of(type)};
  }
  kernel.verdict = verdict;
  start_next();
  return launches;
}

}  // namespace

Status QueuedRun::status() {
  const std::scoped_lock lock(mutex_);
  if (status_ != Status::undecided) return status_;
  const std::int32_t verdict = std::atomic_ref(*verdict_).load(std::memory_order_acquire);
  if (verdict == no_verdict) return status_;
  if (verdict > 0) message_ = faults_.at(verdict - 1);
  for (const auto& cause : causes_) {
    if (cause->status() == Status::failed) message_ = cause->message_;
  }
  causes_.clear();
  faults_.clear();
  return status_ = verdict == Conclude::sound ? Status::sound : Status::failed;
}

Status QueuedRun::finish() {
  end_->wait();
  return status();
}

void QueuedRun::wait() {
  if (finish() == Status::sound) return;
  is_reported_ = true;
  fail<InputError>(
      *verdict_ == Conclude::inherited ? "it read the results of a run that failed: " : "",
      message_);
}

std::shared_ptr<std::int32_t> RunLedger::allocate_verdict() {
  constexpr std::size_t page_verdicts = 1024;
  if (pages_.empty() || used_ == page_verdicts) {
    // Pages are used again, since freeing pinned memory waits for the device.
    const auto free = std::ranges::find(pages_, 1, &std::shared_ptr<void>::use_count);
    if (free == pages_.end()) {
      pages_.push_back(device_.allocate_shared(page_verdicts * sizeof(std::int32_t)));
    } else {
      std::swap(*free, pages_.back());
    }
    used_ = 0;
  }
  std::int32_t* verdict = static_cast<std::int32_t*>(pages_.back().get()) + used_++;
  *verdict = no_verdict;
  return {pages_.back(), verdict};
}

std::shared_ptr<QueuedRun> RunLedger::conclude(Queue& queue, std::int32_t* fault_flag,
                                               const std::vector<std::string>& faults,
                                               std::span<const Tensor> inputs,
                                               std::span<const Tensor> outputs) {
  while (!undecided_.empty() && undecided_.front()->status() != Status::undecided)
    undecided_.pop_front();

  auto run = std::make_shared<QueuedRun>();
  std::vector<const std::int32_t*> causes;
  for (const Tensor& input : inputs) {
    const auto& cause = input.producer();
    if (!cause || std::ranges::count(run->causes_, cause) != 0 || cause->status() == Status::sound)
      continue;
    run->causes_.push_back(cause);
    causes.push_back(cause->verdict_.get());
  }
  if (!faults.empty() || !causes.empty()) {
    run->status_ = Status::undecided;
    run->faults_ = faults;
    run->verdict_ = allocate_verdict();
    undecided_.push_back(run);
    queue.submit(split_conclusion(fault_flag, run->verdict_.get(), causes, outputs));
  }
  run->end_ = queue.mark();
  return run;
}

void await_producers(std::span<const Tensor> tensors, std::optional<Stream> stream) {
  const QueuedRun* last = nullptr;  // A state's many tensors have one.
  for (const Tensor& tensor : tensors) {
    QueuedRun* run = tensor.producer().get();
    if (run == nullptr || run == std::exchange(last, run)) continue;
    stream ? run->precede(*stream) : run->wait();
  }
}

}  // namespace runtime

void Tensor::wait() const {
  if (producer_) producer_->wait();
}

void order_after(const Tensor& result, Stream consumer) {
  const auto& run = result.producer();
  if (!run) return;
  run->status() == runtime::QueuedRun::Status::failed ? run->wait() : run->precede(consumer);
}

}  // namespace syclone
