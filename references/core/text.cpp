#include "references/core/text.h"

#include <charconv>
#include <stdexcept>
#include <string>

namespace simmer {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const auto [part, rest] = split_once(text, separator);
    if (!part.empty()) {
      parts.push_back(part);
    }
    text = rest;
  }
  return parts;
}

std::pair<std::string_view, std::string_view> split_once(std::string_view text, char separator) {
  const auto position = text.find(separator);
  if (position == std::string_view::npos) {
    return {text, {}};
  }
  return {text.substr(0, position), text.substr(position + 1)};
}

std::int64_t parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument("'" + std::string(text) + "' is not an integer");
  }
  return value;
}

}  // namespace simmer
