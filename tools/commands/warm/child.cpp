#include "tools/commands/warm/child.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "tools/cli/process.h"
#include "tools/commands/helper.h"

namespace simmer::warm {

Channel::~Channel() { ::close(descriptor_); }

void Channel::send(const Message& message) const {
  const std::string bytes =
      static_cast<char>(message.kind) + message.text.substr(0, Message::kLongestText);
  TEMP_FAILURE_RETRY(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::optional<Message> Channel::receive() const {
  std::string bytes(1 + Message::kLongestText, '\0');
  const auto size = TEMP_FAILURE_RETRY(::recv(descriptor_, bytes.data(), bytes.size(), 0));
  if (size <= 0) {
    return std::nullopt;
  }
  return Message{static_cast<Message::Kind>(bytes.front()), bytes.substr(1, size - 1)};
}

Child::~Child() {
  if (channel_) {
    reap();
  }
}

pid_t Child::spawn(int channel) const {
  // It ends when its channel closes. Dying of a signal in a trial would count against a candidate.
  cli::SpawnOptions how{.handovers = {{channel, Channel::kChildsDescriptor}},
                        .blocked_signals = {SIGINT, SIGTERM, SIGHUP}};
  const std::string timeout = std::to_string(options_.timeout_s);
  if (!is_python_) {
    return cli::spawn(
        {cli::own_program(), "warm", "--child", "--device", options_.device, "--timeout", timeout},
        how);
  }
  // It tunes alone, whichever rank it is.
  how.variables = {"SIMMER_MODE=tune", "SIMMER_DEVICES=" + options_.device, "RANK=0",
                   "WORLD_SIZE=1"};
  const std::string local_rank = std::to_string(Share::from_environment().local_rank);
  return helper::python("simmer._warm", {options_.device, local_rank, timeout}).spawn(how);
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
    process_ = spawn(ends[1]);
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
  return cli::wait_for(process_);
}

Child::Died Child::death() {
  const int status = reap();
  if (!WIFSIGNALED(status)) {
    return {WEXITSTATUS(status) == runtime::CaseTuner::kDeviceFailed
                ? "the device failed"
                : fmt::format("the child process ended with status {}", WEXITSTATUS(status)),
            false};
  }
  if (WTERMSIG(status) == SIGALRM) {
    return {fmt::format("the child process took more than {} s", options_.timeout_s), true};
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
