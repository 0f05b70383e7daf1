#include "tools/warm/share.h"

#include <charconv>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cache/format/line.h"

namespace simmer::warm {
namespace {

int number_in(const char* variable, int absent) {
  const char* const value = std::getenv(variable);
  if (value == nullptr || *value == '\0') {
    return absent;
  }
  const std::string_view text = value;
  int number = -1;
  if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < 0) {
    throw std::invalid_argument(std::string(variable) + "=" + value + " is not a count");
  }
  return number;
}

}  // namespace

Share Share::from_environment() {
  const Share share{number_in("RANK", -1), number_in("WORLD_SIZE", 1), number_in("LOCAL_RANK", 0)};
  if (share.rank < 0) {
    return {.local_rank = share.local_rank};
  }
  if (share.rank >= share.ranks) {
    throw std::invalid_argument("RANK=" + std::to_string(share.rank) +
                                " is not below WORLD_SIZE=" + std::to_string(share.ranks));
  }
  return share;
}

bool Share::holds(std::string_view case_line) const {
  return std::stoll(cache::checksum(case_line), nullptr, 16) % ranks == rank;
}

}  // namespace simmer::warm
