#include "ops/solvers/operators.hpp"

#include <map>

#include "core/fork.hpp"

namespace syclone::ops {
namespace {

struct Token {
  std::int64_t number = 0;
  LinearOperator apply;
};

/// By the address of their numbers.
struct Tokens {
  static Tokens& all() {
    static auto* tokens = new Tokens;  // Threads may outlive static objects.
    return *tokens;
  }

  Mutex mutex;
  std::map<const void*, std::weak_ptr<Token>> known;
};

}  // namespace

Tensor make_operator_token(LinearOperator apply) {
  const auto token = std::make_shared<Token>(0, std::move(apply));
  Tokens& tokens = Tokens::all();
  const std::scoped_lock lock(tokens.mutex);
  std::erase_if(tokens.known, [](const auto& entry) { return entry.second.expired(); });
  tokens.known[&token->number] = token;
  return {std::shared_ptr<void>(token, &token->number), DType::int64, {}, DeviceId{}};
}

std::shared_ptr<const LinearOperator> find_operator_of(ir::Value value) {
  const auto* constant = value ? value.as<ir::Constant>() : nullptr;
  if (constant == nullptr) return nullptr;
  Tokens& tokens = Tokens::all();
  const std::scoped_lock lock(tokens.mutex);
  const auto found = tokens.known.find(constant->tensor.data());
  const auto token = found != tokens.known.end() ? found->second.lock() : nullptr;
  return token ? std::shared_ptr<const LinearOperator>(token, &token->apply) : nullptr;
}

}  // namespace syclone::ops
