#include "runtime/serve/scope.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <ranges>

#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

using Chain = Scope::Chain;

/// Both reach much further back than any graph lives.
constexpr std::size_t kMostChanges = 1 << 16;
constexpr std::size_t kMostThreads = 1024;

/// One thread's scopes, now and by autograd's sequence number. Only that thread writes.
class Track {
 public:
  /// Null for a thread that has never been in a scope.
  static std::shared_ptr<Track> of(std::uint64_t thread) {
    const std::scoped_lock lock(directory().mutex);
    const auto found = directory().tracks.find(thread);
    return found == directory().tracks.end() ? nullptr : found->second;
  }

  /// The directory owns it, so that it outlasts the thread's graphs and its thread-locals.
  static Track* own() { return own_; }
  static Track& begin_own() {
    if (own_ == nullptr) {
      const std::scoped_lock lock(directory().mutex);
      auto& tracks = directory().tracks;
      if (tracks.size() >= kMostThreads) {
        std::erase_if(tracks, [](const auto& entry) { return entry.second->has_ended_.load(); });
      }
      own_ = (tracks[at::RecordFunction::currentThreadId()] = std::make_shared<Track>()).get();
      thread_local const Ending ending;
    }
    return *own_;
  }

  Chain open() {
    const std::scoped_lock lock(mutex_);
    return open_;
  }

  void set_open(const Chain& chain) {
    const std::scoped_lock lock(mutex_);
    open_ = chain;
  }

  /// The nodes from `first` on are made in these scopes.
  void note(std::uint64_t first, const Chain& chain) {
    const std::scoped_lock lock(mutex_);
    if (changes_.empty() ? chain.empty() : changes_.back().chain == chain) {
      return;
    }
    while (!changes_.empty() && changes_.back().first >= first) {
      changes_.pop_back();
    }
    changes_.push_back({first, chain});
    if (changes_.size() > kMostChanges) {
      changes_.pop_front();
    }
  }

  Chain at(std::uint64_t node) {
    const std::scoped_lock lock(mutex_);
    const auto after = std::ranges::upper_bound(changes_, node, {}, &Change::first);
    return after == changes_.begin() ? Chain() : std::prev(after)->chain;
  }

 private:
  struct Change {
    std::uint64_t first;
    Chain chain;
  };
  struct Directory {
    std::mutex mutex;
    std::map<std::uint64_t, std::shared_ptr<Track>> tracks;
  };
  struct Ending {
    ~Ending() { std::exchange(own_, nullptr)->has_ended_ = true; }
  };

  static Directory& directory() {
    static auto* const directory = new Directory;
    return *directory;
  }

  static inline thread_local Track* own_ = nullptr;

  std::mutex mutex_;
  Chain open_;
  std::deque<Change> changes_;
  std::atomic<bool> has_ended_ = false;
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
  if (const auto origin = Track::of(node.thread_id())) {
    add(origin->at(node.sequence_nr()),
        [](const Scope& scope) { return hooks_depth() == 0 || scope.encloses_checkpoint; });
    if (!is_recomputing()) {
      add(origin->open(), [](const Scope& scope) { return !scope.began_in_backward; });
    }
  }
  if (Track* const own = Track::own()) {
    add(own->open(), [](const Scope& scope) { return scope.began_in_backward; });
  }
  return chain;
}

Chain present() {
  const auto node = torch::autograd::get_current_node();
  if (node) {
    return in_backward(*node);
  }
  return Track::own() == nullptr ? Chain() : Track::own()->open();
}

}  // namespace

std::int64_t Scope::open(std::shared_ptr<Scope> scope) {
  static std::atomic<std::int64_t> opened = 0;
  is_in_use_ = true;
  const std::int64_t number = scope->number = ++opened;
  scope->began_in_backward = torch::autograd::get_current_node() != nullptr;
  scope->hooks_at_start = hooks_depth();
  Track& track = Track::begin_own();
  Chain chain = track.open();
  chain.push_back(std::move(scope));
  track.set_open(chain);
  track.note(at::sequence_number::peek(), present());
  return number;
}

std::shared_ptr<Scope> Scope::find(std::int64_t number) {
  const Chain chain = Track::begin_own().open();
  const auto found = std::ranges::find(chain, number, &Scope::number);
  TORCH_CHECK(found != chain.end(), "simmer: a scope must end on the thread that began it");
  return *found;
}

void Scope::close(std::int64_t number) {
  Track& track = Track::begin_own();
  Chain chain = track.open();
  std::erase(chain, find(number));
  track.set_open(chain);
  track.note(at::sequence_number::peek(), present());
}

Chain Scope::applicable() {
  Chain chain = present();
  for (const auto& scope : chain) {
    if (hooks_depth() > scope->hooks_at_start) {
      scope->encloses_checkpoint = true;
    }
  }
  // A recomputation makes nodes of its own. A leaf op's node is made before its hook runs.
  if (c10::GradMode::is_enabled() && (!chain.empty() || Track::own() != nullptr)) {
    Track::begin_own().note(std::max<std::uint64_t>(at::sequence_number::peek(), 1) - 1, chain);
  }
  return chain;
}

}  // namespace simmer::runtime
