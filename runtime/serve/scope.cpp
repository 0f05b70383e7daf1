#include "runtime/serve/scope.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <mutex>

#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

using Chain = Scope::Chain;

/// One thread's scopes, now and by autograd's sequence number. Only that thread writes.
class ThreadScopes {
 public:
  /// Null for a thread that has never been in a scope.
  static ThreadScopes* own() { return own_ != nullptr ? own_->get() : nullptr; }
  static ThreadScopes& begin_own() {
    if (own_ == nullptr) {
      own_ = new std::shared_ptr(std::make_shared<ThreadScopes>());
      ThreadDirectory<ThreadScopes>::instance().add(at::RecordFunction::currentThreadId(), *own_);
      thread_local const Ending ending;
    }
    return **own_;
  }

  Chain open() {
    const std::scoped_lock lock(mutex_);
    return open_;
  }

  void set_open(const Chain& chain) {
    const std::scoped_lock lock(mutex_);
    open_ = chain;
  }

  /// The scopes in which each node was made.
  NodeHistory<Chain> nodes{{}, 1 << 16};

 private:
  struct Ending {
    ~Ending() { delete std::exchange(own_, nullptr); }
  };

  /// A plain pointer, since hooks may run after the thread's thread-locals are destroyed.
  static inline thread_local std::shared_ptr<ThreadScopes>* own_ = nullptr;

  std::mutex mutex_;
  Chain open_;
};

Chain in_backward(const torch::autograd::Node& node) {
  Chain chain;
  const auto add = [&](const Chain& more, const auto& is_wanted) {
    for (const auto& scope : more) {
      if (is_wanted(*scope) && std::ranges::count(chain, scope) == 0) {
        chain.push_back(scope);
      }
    }
  };
  if (const auto origin = ThreadDirectory<ThreadScopes>::instance().find(node.thread_id())) {
    add(origin->nodes.at(node.sequence_nr()),
        [](const Scope& scope) { return hooks_depth() == 0 || scope.encloses_checkpoint; });
    if (!is_recomputing()) {
      add(origin->open(), [](const Scope& scope) { return !scope.began_in_backward; });
    }
  }
  if (ThreadScopes* const own = ThreadScopes::own()) {
    add(own->open(), [](const Scope& scope) { return scope.began_in_backward; });
  }
  return chain;
}

Chain present() {
  const auto node = torch::autograd::get_current_node();
  if (node) {
    return in_backward(*node);
  }
  return ThreadScopes::own() == nullptr ? Chain() : ThreadScopes::own()->open();
}

}  // namespace

std::int64_t Scope::open(std::shared_ptr<Scope> scope) {
  static std::atomic<std::int64_t> opened = 0;
  is_in_use_ = true;
  const std::int64_t number = scope->number = ++opened;
  scope->began_in_backward = torch::autograd::get_current_node() != nullptr;
  scope->hooks_at_start = hooks_depth();
  ThreadScopes& own = ThreadScopes::begin_own();
  Chain chain = own.open();
  chain.push_back(std::move(scope));
  own.set_open(chain);
  own.nodes.note(at::sequence_number::peek(), present());
  return number;
}

std::shared_ptr<Scope> Scope::find(std::int64_t number) {
  const Chain chain = ThreadScopes::begin_own().open();
  const auto found = std::ranges::find(chain, number, &Scope::number);
  TORCH_CHECK(found != chain.end(), "simmer: a scope must end on the thread that began it");
  return *found;
}

void Scope::close(std::int64_t number) {
  ThreadScopes& own = ThreadScopes::begin_own();
  Chain chain = own.open();
  std::erase(chain, find(number));
  own.set_open(chain);
  own.nodes.note(at::sequence_number::peek(), present());
}

Chain Scope::applicable() {
  Chain chain = present();
  for (const auto& scope : chain) {
    if (hooks_depth() > scope->hooks_at_start) {
      scope->encloses_checkpoint = true;
    }
  }
  // A recomputation makes nodes of its own. A leaf op's node is made before its hook runs.
  if (c10::GradMode::is_enabled() && (!chain.empty() || ThreadScopes::own() != nullptr)) {
    ThreadScopes::begin_own().nodes.note(
        std::max<std::uint64_t>(at::sequence_number::peek(), 1) - 1, chain);
  }
  return chain;
}

}  // namespace simmer::runtime
