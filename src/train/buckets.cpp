#include "train/buckets.hpp"

#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <limits>
#include <semaphore>

#include "core/memory.hpp"
#include "ops/build.hpp"
#include "ops/training/screen.hpp"
#include "ops/training/update.hpp"

namespace syclone::train {
namespace {

using namespace ops;
using Controls = portable::DepositControls;

/// Long enough to use a network well, and short enough that the last leaves little to wait for.
constexpr std::int64_t bucket_elements = 1 << 20;

/// The same memory, as the host's.
Tensor on_host(const Tensor& shared) {
  return {{std::make_shared<Tensor>(shared), shared.data()}, shared.dtype(), shared.shape()};
}

}  // namespace

Buckets::Buckets(Device& device, const std::vector<Variable>& variables, int accumulate,
                 Ranks* ranks)
    : ranks_(ranks),
      accumulate_(accumulate),
      places_(variables.size()),
      controls_(Tensor::empty(widest_type(variables), {Controls::size - 1})) {
  const DType dtype = controls_.dtype();
  const double largest = dtype == DType::float64 ? std::numeric_limits<double>::max()
                                                 : std::numeric_limits<float>::max();
  room_ = largest / (static_cast<double>(accumulate) * (ranks != nullptr ? ranks->size() : 1) + 1);
  const auto allocate = [&](DType type, std::int64_t size) {
    if (ranks == nullptr) return allocate_zeros(device, type, {size});
    Tensor shared(device.allocate_shared(byte_count(type, {size})), type, {size}, device.info().id);
    std::memset(shared.data(), 0, shared.bytes());
    return shared;
  };
  std::int64_t filled = 0;
  for (std::size_t index = variables.size(); index-- > 0;) {
    places_[index] = {sets_[0].size(), filled, variables[index].value.shape()};
    filled += round_up<std::int64_t>(variables[index].value.size(), vector_bytes);
    if (filled < bucket_elements && index > 0) continue;
    sets_[0].push_back(allocate(dtype, filled));
    if (accumulate > 1) sets_[1].push_back(allocate(dtype, filled));
    filled = 0;
  }
  flags_ = allocate(DType::int32, std::ssize(sets_[0]));
}

Value Buckets::append_deposits(Program& program, const Values& gradients, Value count,
                               Value report) const {
  program.graph().set_origin("the sum of gradients");
  const Value given = program.bind(controls_);
  const Value controls = join({cast(flatten(count), controls_.dtype()), given}, 0);
  const Value alarm = make_alarm(given);
  const Value flags = program.bind(flags_);
  Values tokens;
  for (std::size_t bucket = 0; bucket < sets_[0].size(); ++bucket) {
    Values operands{{}, controls, program.bind(sets_[0][bucket])};
    if (accumulate_ > 1) operands.push_back(program.bind(sets_[1][bucket]));
    operands.push_back(alarm);
    Values deposits;
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      if (!gradients[index] || places_[index].bucket != bucket) continue;
      operands[0] = gradients[index];
      deposits.push_back(ir::make<Deposit>(operands, places_[index].offset));
    }
    if (ranks_ != nullptr && !deposits.empty())
      deposits = {announce(flags, static_cast<std::int64_t>(bucket), deposits)};
    tokens.insert(tokens.end(), deposits.begin(), deposits.end());
  }
  return join({report, cast(flatten(read_alarm(alarm, tokens)), report.dtype())}, 0);
}

Values Buckets::read(Program& program, const std::vector<bool>& exists) const {
  Values buckets;
  // A GPU takes one copy of what it would otherwise read from the host again and again.
  for (const Tensor& bucket : sets_[0])
    buckets.push_back(program.bind(ranks_ != nullptr ? on_host(bucket) : bucket));
  Values sums(places_.size());
  for (std::size_t index = 0; index < sums.size(); ++index) {
    const auto& [bucket, offset, shape] = places_[index];
    if (exists[index])
      sums[index] = narrow(buckets[bucket], 0, offset, offset + element_count(shape));
  }
  return sums;
}

void Buckets::prepare(std::int64_t pending, double limit) {
  keeps_ = pending > 0;
  turn_ = std::max<std::int64_t>(accumulate_ - pending - 1, 0) % 2;
  const auto set = [&](Controls::Position position, double value) {
    Sink{controls_.data(), controls_.dtype()}.store(position - 1, value);
  };
  set(Controls::keeps, keeps_ ? 1 : 0);
  set(Controls::turn, static_cast<double>(turn_));
  set(Controls::limit, limit);
  set(Controls::room, room_);
}

void Buckets::deposit_nothing() const {
  for (std::size_t bucket = 0; const Tensor& sums : sets_.at(turn_)) {
    if (keeps_) {
      std::memcpy(sums.data(), sets_.at(1 - turn_)[bucket++].data(), sums.bytes());
    } else {
      std::memset(sums.data(), 0, sums.bytes());
    }
  }
}

void Buckets::clear() const {
  for (const std::vector<Tensor>& set : sets_) {
    for (const Tensor& sums : set) std::memset(sums.data(), 0, sums.bytes());
  }
}

double Buckets::exchange(const std::function<void()>& deposit) const {
  using Clock = std::chrono::steady_clock;
  std::memset(flags_.data(), 0, flags_.bytes());
  std::atomic<bool> has_ended = false;
  std::binary_semaphore ending(0);
  std::future<void> sums = std::async(std::launch::async, [&] {
    for (std::size_t bucket = 0; bucket < sets_[0].size(); ++bucket) {
      const std::atomic_ref is_full(flags_.data<std::int32_t>()[bucket]);
      while (is_full.load(std::memory_order_acquire) == 0 && !has_ended)
        std::ignore = ending.try_acquire_for(std::chrono::microseconds(500));
      ranks_->sum(sets_[0][bucket], has_ended);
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

Tensor Buckets::sum_of(std::size_t variable, std::int64_t pending) const {
  const auto& [bucket, offset, shape] = places_[variable];
  const Tensor& whole = sets_.at(std::max<std::int64_t>(accumulate_ - pending, 1) % 2)[bucket];
  return {
      {std::make_shared<Tensor>(whole), whole.data<std::byte>() + offset * size_of(whole.dtype())},
      whole.dtype(),
      shape,
      whole.device()};
}

}  // namespace syclone::train
