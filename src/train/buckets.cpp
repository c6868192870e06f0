#include "train/buckets.hpp"

#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <semaphore>

#include "core/memory.hpp"
#include "ops/build.hpp"
#include "ops/update.hpp"

namespace syclone::train {
namespace {

using namespace ops;

/// Long enough to use a network well, and short enough that the last leaves little to wait for.
constexpr std::int64_t bucket_elements = 1 << 20;

/// The same memory, as the host's.
Tensor on_host(const Tensor& shared) {
  return {{std::make_shared<Tensor>(shared), shared.data()}, shared.dtype(), shared.shape()};
}

}  // namespace

Buckets::Buckets(Device& device, const std::vector<Variable>& variables, DType dtype, Ranks* ranks)
    : ranks_(ranks), places_(variables.size()), keeps_(Tensor::empty(dtype, {1})) {
  const auto allocate = [&](DType type, std::int64_t size) {
    if (ranks == nullptr) return allocate_zeros(device, type, {size});
    Tensor shared(device.allocate_shared(byte_count(type, {size})), type, {size}, device.info().id);
    std::memset(shared.data(), 0, shared.bytes());
    return shared;
  };
  std::int64_t filled = 0;
  for (std::size_t index = variables.size(); index-- > 0;) {
    places_[index] = {buckets_.size(), filled, variables[index].value.shape()};
    filled += round_up<std::int64_t>(variables[index].value.size(), vector_bytes);
    if (filled >= bucket_elements || index == 0)
      buckets_.push_back(allocate(dtype, std::exchange(filled, 0)));
  }
  flags_ = allocate(DType::int32, std::ssize(buckets_));
}

Value Buckets::append_deposits(Program& program, const Values& gradients, Value count,
                               Value report) const {
  program.graph().set_origin("the sum of gradients");
  const Value controls = join({cast(flatten(count), keeps_.dtype()), program.bind(keeps_)}, 0);
  const Value flags = program.bind(flags_);
  Values tokens;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    const Value sums = program.bind(buckets_[bucket]);
    Values deposits;
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      if (!gradients[index] || places_[index].bucket != bucket) continue;
      deposits.push_back(ir::make<Update>({gradients[index], controls, sums},
                                          UpdateRule{UpdateRule::Kind::accumulate},
                                          places_[index].offset));
    }
    if (ranks_ != nullptr && !deposits.empty())
      deposits = {announce(flags, static_cast<std::int64_t>(bucket), deposits)};
    tokens.insert(tokens.end(), deposits.begin(), deposits.end());
  }
  return after(report, tokens);
}

Values Buckets::read(Program& program, const std::vector<bool>& exists) const {
  Values buckets;
  // A GPU takes one copy of what it would otherwise read from the host again and again.
  for (const Tensor& bucket : buckets_)
    buckets.push_back(program.bind(ranks_ != nullptr ? on_host(bucket) : bucket));
  Values sums(places_.size());
  for (std::size_t index = 0; index < sums.size(); ++index) {
    const auto& [bucket, offset, shape] = places_[index];
    if (exists[index])
      sums[index] = narrow(buckets[bucket], 0, offset, offset + element_count(shape));
  }
  return sums;
}

void Buckets::start_anew(bool anew) const {
  Sink{keeps_.data(), keeps_.dtype()}.store(0, anew ? 0.0 : 1.0);
}

void Buckets::deposit_nothing() const {
  if (Source{keeps_.data(), keeps_.dtype()}.load<double>(0) != 0) return;
  for (const Tensor& bucket : buckets_) std::memset(bucket.data(), 0, bucket.bytes());
}

double Buckets::exchange(const std::function<void()>& deposit) const {
  using Clock = std::chrono::steady_clock;
  std::memset(flags_.data(), 0, flags_.bytes());
  std::atomic<bool> has_ended = false;
  std::binary_semaphore ending(0);
  std::future<void> sums = std::async(std::launch::async, [&] {
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      const std::atomic_ref is_full(flags_.data<std::int32_t>()[bucket]);
      while (is_full.load(std::memory_order_acquire) == 0 && !has_ended)
        std::ignore = ending.try_acquire_for(std::chrono::microseconds(500));
      ranks_->sum(buckets_[bucket], has_ended);
    }
  });
  std::exception_ptr failure;
  try {
    deposit();
  } catch (...) {
    failure = std::current_exception();
  }
  const auto end = Clock::now();
  has_ended = true;
  ending.release();
  sums.get();
  if (failure) std::rethrow_exception(failure);
  return std::chrono::duration<double>(Clock::now() - end).count();
}

Tensor Buckets::sum_of(std::size_t variable) const {
  const auto& [bucket, offset, shape] = places_[variable];
  const Tensor& whole = buckets_[bucket];
  return {
      {std::make_shared<Tensor>(whole), whole.data<std::byte>() + offset * size_of(whole.dtype())},
      whole.dtype(),
      shape,
      whole.device()};
}

}  // namespace syclone::train
