#pragma once

#include <sys/types.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "tools/warm/channel.h"
#include "tools/warm/warm.h"

namespace simmer::warm {

/// The process in which candidates run. It is started whenever it is needed and not alive.
class Child {
 public:
  /// Its exit status once a fault has made its device useless.
  static constexpr int kDeviceFailed = 70;

  /// It ended instead of answering. The text says how.
  struct Died : std::runtime_error {
    Died(const std::string& how, bool timed_out) : runtime_error(how), timed_out(timed_out) {}
    bool timed_out;
  };

  explicit Child(Options options) : options_(std::move(options)) {}
  /// Waits for it to end.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Both throw std::runtime_error if it cannot start.
  const std::string& device_name();
  Message ask(const Message& request);

 private:
  void start();
  int reap();
  Died death();

  Options options_;
  std::unique_ptr<Channel> channel_;
  pid_t process_ = 0;
  std::string device_name_;
};

}  // namespace simmer::warm
