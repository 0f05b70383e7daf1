#pragma once

namespace simmer::tuner {

/// Keeps fork() away from the moments at which the tuner's threads may hold a lock of torch's or of
/// the C library's, which the child would inherit and wait on for ever.
class ForkGate {
 public:
  /// While one lives, a fork waits for this thread to leave or to give way. They nest.
  class Inside {
   public:
    Inside();
    ~Inside();
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;

   private:
    bool was_inside_;
  };

  /// Suspends this thread's Inside, where it holds no such lock.
  class Outside {
   public:
    Outside();
    ~Outside();
    Outside(const Outside&) = delete;
    Outside& operator=(const Outside&) = delete;

   private:
    bool was_inside_;
  };

  /// Lets a waiting fork happen now.
  static void give_way();

  /// For pthread_atfork. Closing gives up after a while, since a file system may hang.
  static void close();
  static void open();
};

}  // namespace simmer::tuner
