#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "tools/commands/warm/warm.h"

namespace simmer::warm {

/// What passes between the supervisor and its child. A case is "OP CASE".
struct Message {
  static constexpr std::size_t kLongestText = 1 << 15;

  enum class Kind : char {
    kReady,   // the child's first word, with its device's name
    kCheck,   // a case that was met on such a device; answered by one of the three below
    kAdapt,   // likewise, for one from another kind of device
    kWanted,  // the case, as it is met here
    kKnown,   // likewise, if a trial would add nothing
    kUnfit,   // why nothing could serve it
    kTune,    // a case; answered by one of the two below
    kTuned,   // the speed-up and the winner
    kFailed,  // why; also in place of kReady
  };

  Kind kind;
  std::string text;
};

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
