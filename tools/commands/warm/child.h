#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "runtime/custom/case_tuner.h"
#include "tools/commands/warm/warm.h"

namespace simmer::warm {

using Message = runtime::CaseTuner::Message;

/// One end of a socket that keeps messages apart.
class Channel {
 public:
  /// Where the child finds its end.
  static constexpr int kChildsDescriptor = 3;

  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  /// Cuts a text that is too long. Does nothing if the other end has gone.
  void send(const Message& message) const;
  /// Waits. Empty once the other end has gone.
  std::optional<Message> receive() const;

 private:
  int descriptor_;
};

/// The process in which candidates run. It is started whenever it is needed and not alive.
class Child {
 public:
  /// It ended instead of answering. The text says how.
  struct Died : std::runtime_error {
    Died(const std::string& how, bool timed_out) : runtime_error(how), timed_out(timed_out) {}
    bool timed_out;
  };

  /// One in Python has the ops of the catalogue and of all plug-ins.
  Child(Options options, bool is_python) : options_(std::move(options)), is_python_(is_python) {}
  /// Waits for it to end.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Both throw std::runtime_error if it cannot start.
  const std::string& device_name();
  Message ask(const Message& request);

 private:
  void start();
  pid_t spawn(int channel) const;
  int reap();
  Died death();

  Options options_;
  bool is_python_;
  std::unique_ptr<Channel> channel_;
  pid_t process_ = 0;
  std::string device_name_;
};

}  // namespace simmer::warm
