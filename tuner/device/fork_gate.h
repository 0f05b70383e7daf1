#pragma once

#include "tuner/device/clock.h"

namespace simmer::tuner {

/// Keeps fork() away from the moments at which the tuner's threads may hold a lock of torch's or of
/// the C library's, which the child would inherit and wait on for ever.
class ForkGate {
 public:
  /// Keeps this thread on one side of the gate for as long as it lives. They nest.
  template <bool kIsInside>
  class Side {
   public:
    Side() = default;
    ~Side() { move_to(was_inside_); }
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;

   private:
    bool was_inside_ = move_to(kIsInside);
  };
  /// A fork waits for this thread to leave or to give way.
  using Inside = Side<true>;
  /// Suspends this thread's Inside, where it holds no such lock.
  using Outside = Side<false>;

  /// Lets a waiting fork happen now.
  static void give_way();

  /// For pthread_atfork. Closing gives up after a while, since a file system may hang.
  static void close(Clock clock = {});
  static void open();
  /// In the child, which has none of the threads that closed it.
  static void reset();

 private:
  /// Returns where the thread was.
  static bool move_to(bool inside);
};

}  // namespace simmer::tuner
