#include "tools/warm/child.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "tools/helper/process.h"

namespace simmer::warm {

Child::~Child() {
  if (channel_) {
    reap();
  }
}

void Child::start() {
  if (channel_) {
    return;
  }
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot talk to a child process");
  }
  auto ours = std::make_unique<Channel>(ends[0]);
  {
    const Channel theirs(ends[1]);
    // It ends when its channel closes. Dying of a signal in a trial would count against a
    // candidate.
    process_ = helper::spawn({helper::own_program(), "warm", "--child", "--device", options_.device,
                              "--timeout", std::to_string(options_.timeout_s)},
                             {ends[1], Channel::kChildsDescriptor}, {SIGINT, SIGTERM, SIGHUP});
  }
  channel_ = std::move(ours);
  const std::optional<Message> greeting = channel_->receive();
  if (!greeting) {
    throw std::runtime_error(std::string("before its first case, ") + death().what());
  }
  if (greeting->kind != Message::Kind::kReady) {
    throw std::runtime_error(greeting->text);
  }
  device_name_ = greeting->text;
}

int Child::reap() {
  channel_.reset();
  return helper::wait_for(process_);
}

Child::Died Child::death() {
  const int status = reap();
  if (!WIFSIGNALED(status)) {
    return {WEXITSTATUS(status) == kDeviceFailed
                ? "the device failed"
                : "the child process ended with status " + std::to_string(WEXITSTATUS(status)),
            false};
  }
  if (WTERMSIG(status) == SIGALRM) {
    return {"the child process took more than " + std::to_string(options_.timeout_s) + " s", true};
  }
  return {std::string("the child process died: ") + ::strsignal(WTERMSIG(status)), false};
}

const std::string& Child::device_name() {
  start();
  return device_name_;
}

Message Child::ask(const Message& request) {
  start();
  channel_->send(request);
  const std::optional<Message> answer = channel_->receive();
  if (!answer) {
    throw death();
  }
  return *answer;
}

}  // namespace simmer::warm
