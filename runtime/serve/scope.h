#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "references/core/implementation.h"

namespace simmer::runtime {

class Recorder;

/// A stretch of one thread's calls in which ops are forced or recorded.
///
/// A backward pass may run on another thread, and after the scope has closed. So a call inside one
/// gets the scopes in which the running node was made, and a checkpoint is recomputed as it first
/// ran. Calls that recompute nothing also get the scopes that are open around the backward pass.
struct Scope {
  using Chain = std::vector<std::shared_ptr<Scope>>;  // a later one overrides an earlier one

  /// Whether any has ever been opened.
  static bool is_in_use() { return is_in_use_.load(std::memory_order_relaxed); }
  /// On the calling thread. Returns its number.
  static std::int64_t open(std::shared_ptr<Scope> scope);
  /// One that is open on the calling thread. Throws if there is none.
  static std::shared_ptr<Scope> find(std::int64_t number);
  static void close(std::int64_t number);
  /// Those that apply to a call made now.
  static Chain applicable();

  std::map<const Op*, const Implementation*> forced;  // null is stock
  bool is_disabled = false;                           // stock serves every op
  std::shared_ptr<Recorder> recorder;

  std::int64_t number = 0;
  bool began_in_backward = false;
  std::size_t hooks_at_start = 0;
  /// If it does not, a recomputation opens it again by itself.
  std::atomic<bool> encloses_checkpoint = false;

 private:
  static inline std::atomic<bool> is_in_use_ = false;
};

enum class Forced : std::uint8_t { kNo, kToStock, kServed };

/// Records and serves the call as its scopes say. Throws if a forced implementation cannot serve.
Forced serve_in_scope(const Op& op, const Call& call, Outputs& outputs);
/// For a call that cannot reach serve_in_scope(): throws if an implementation is forced on it.
void refuse_if_forced(const Op& op, const std::string& why);

}  // namespace simmer::runtime
