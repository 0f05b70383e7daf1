#pragma once

/// Which forked children Simmer serves.
///
/// A process is *fresh* until its first call that Simmer takes. Up to then Simmer has no thread and
/// no case in it, so a child can go on with its copy. Any later child lacks the worker, may have
/// inherited any lock, and passes every call on to stock.
namespace simmer::runtime {

/// Once, at the start. `in_child` runs in each child, while that has only one thread.
void watch_forks(void (*in_child)(bool is_served));

bool is_fresh();
/// Before anything that starts a thread or makes a case.
void end_freshness();

/// Whether this is a child in which Simmer must touch nothing: one whose parent was not fresh, or a
/// DataLoader's worker, however it was started.
bool is_forked_child();
/// Whether Simmer was loaded by an ancestor of this process.
bool is_inherited();
bool is_data_worker();

/// Stands around code that takes one of Simmer's locks while the process may be fresh. A fork waits
/// a moment for it, and its child is not served if that was in vain.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  bool is_counted_ = false;
};

}  // namespace simmer::runtime
