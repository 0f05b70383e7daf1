#include "tools/commands/warm/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <utility>

#include "cache/text.h"

namespace simmer::warm {
namespace {

constexpr const char* kClearLine = "\r\033[K";
constexpr std::size_t kBarWidth = 30;

}  // namespace

ProgressBar::ProgressBar(std::size_t steps, std::string prefix)
    : steps_(steps),
      prefix_(std::move(prefix)),
      has_bar_(steps > 0 && prefix_.empty() && ::isatty(STDERR_FILENO) != 0) {
  draw();
}

ProgressBar::~ProgressBar() { std::cerr << (has_bar_ ? kClearLine : ""); }

void ProgressBar::advance(const std::string& result) {
  ++done_;
  if (has_bar_ || result.empty()) {
    draw();
  } else {
    note(fmt::format("[{}/{}] {}", done_, steps_, result));
  }
}

void ProgressBar::note(const std::string& text) {
  std::cerr << (has_bar_ ? kClearLine : "") + prefix_ + cache::printable(text) + '\n';
  draw();
}

void ProgressBar::draw() const {
  if (!has_bar_) {
    return;
  }
  const std::string filled(kBarWidth * done_ / steps_, '#');
  std::string bar = fmt::format("{}[{:.<{}}] {}/{}", kClearLine, filled, kBarWidth, done_, steps_);
  if (done_ > 0) {
    const auto left = (std::chrono::steady_clock::now() - started_) / done_ * (steps_ - done_);
    const auto seconds = left / std::chrono::seconds(1);
    bar += fmt::format(", {}:{:02} left", seconds / 60, seconds % 60);
  }
  std::cerr << bar;
}

}  // namespace simmer::warm
