#include "tools/warm/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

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

}  // namespace simmer::warm
