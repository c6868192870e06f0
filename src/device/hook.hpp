// How shared code hands a step to a back end without knowing which back ends exist.
#pragma once

#include <atomic>

#include "device/target.hpp"

namespace syclone {

/// What back ends have registered, by kernel set. A module may add to it while other threads plan.
template <class Item>
class PerKernelSet {
 public:
  void add(const KernelSet& set, Item item) {
    // Never freed: modules stay loaded, and plans may be made while the process exits.
    auto* node = new Node{&set, item, head_.load()};
    while (!head_.compare_exchange_weak(node->next, node)) {
    }
  }

  /// The first result of `ask(item)` that converts to true, going from the target's own set to its
  /// last fallback. If there is none, an empty result.
  template <class Ask>
  auto first(const Target& target, const Ask& ask) const -> decltype(ask(Item{})) {
    for (const KernelSet* set = target.kernel_set; set != nullptr; set = set->fallback) {
      for (const Node* node = head_.load(); node != nullptr; node = node->next) {
        if (node->set != set) continue;
        if (auto result = ask(node->item)) return result;
      }
    }
    return {};
  }

 private:
  struct Node {
    const KernelSet* set;
    Item item;
    const Node* next;
  };

  std::atomic<const Node*> head_ = nullptr;
};

template <class Signature>
class Hook;

/// A step that several ops share, such as a copy or a reduction, and that a back end may do its own
/// way. It declines a case by returning false, null or nothing.
///
///     extern Hook<bool(Emitter&, const View&, const View&)> tuned_copy;   // In an op's header.
///     constinit decltype(tuned_copy) tuned_copy;                          // In its source.
///     const bool has_copy = ops::tuned_copy.add(kernels, copy_rows);      // In a back end.
///     if (!tuned_copy(emit.target(), emit, from, to)) copy_portably(emit, from, to);
///
/// Only GCC lets a module share an inline variable with the library, so a hook is one only if it
/// must be a template.
template <class Result, class... Arguments>
class Hook<Result(Arguments...)> {
 public:
  using Function = Result (*)(Arguments...);

  /// Returns true, so that a back end can call it to initialise a constant as it loads.
  bool add(const KernelSet& set, Function function) {
    functions_.add(set, function);
    return true;
  }

  Result operator()(const Target& target, Arguments... arguments) const {
    return functions_.first(target, [&](Function function) { return function(arguments...); });
  }

 private:
  PerKernelSet<Function> functions_;
};

}  // namespace syclone
