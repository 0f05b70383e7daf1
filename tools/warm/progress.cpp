#include "tools/warm/progress.h"

#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <sstream>
#include <utility>

#include "cache/text.h"

namespace simmer::warm {
namespace {

constexpr const char* kClearLine = "\r\033[K";
constexpr std::size_t kBarWidth = 30;

}  // namespace

Progress::Progress(std::size_t steps, std::string prefix)
    : steps_(steps),
      prefix_(std::move(prefix)),
      has_bar_(steps > 0 && prefix_.empty() && ::isatty(STDERR_FILENO) != 0) {
  draw();
}

Progress::~Progress() { std::cerr << (has_bar_ ? kClearLine : ""); }

void Progress::advance(const std::string& result) {
  ++done_;
  if (has_bar_ || result.empty()) {
    draw();
  } else {
    note("[" + std::to_string(done_) + "/" + std::to_string(steps_) + "] " + result);
  }
}

void Progress::note(const std::string& text) {
  std::cerr << (has_bar_ ? kClearLine : "") + prefix_ + cache::printable(text) + '\n';
  draw();
}

void Progress::draw() const {
  if (!has_bar_) {
    return;
  }
  const std::size_t filled = kBarWidth * done_ / steps_;
  std::ostringstream bar;
  bar << kClearLine << '[' << std::string(filled, '#') << std::string(kBarWidth - filled, '.')
      << "] " << done_ << '/' << steps_;
  if (done_ > 0) {
    const auto left = (std::chrono::steady_clock::now() - started_) / done_ * (steps_ - done_);
    const auto seconds = left / std::chrono::seconds(1);
    bar << ", " << seconds / 60 << ':' << std::setfill('0') << std::setw(2) << seconds % 60
        << " left";
  }
  std::cerr << bar.str();
}

}  // namespace simmer::warm
