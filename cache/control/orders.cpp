#include "cache/control/orders.h"

#include <algorithm>
#include <cctype>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolder = "orders";

bool is_name(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return !text.empty() && text.size() <= kLongest &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

}  // namespace

bool Orders::is_ban(std::string_view text) {
  const std::size_t sign = text.find('=');
  return sign != std::string_view::npos && is_name(text.substr(0, sign)) &&
         is_name(text.substr(sign + 1)) && text.substr(sign + 1) != "stock";
}

Orders Orders::read(FileSystem& files, const fs::path& cache) try {
  Orders orders;
  for (const FileInfo& file : files.list(cache / kFolder)) {
    const std::string name = file.path.filename();
    orders.is_off = orders.is_off || name == kOff;
    if (is_ban(name)) {
      orders.bans.insert(name);
    }
  }
  return orders;
} catch (const std::system_error& error) {
  if (is_missing(error)) {
    return {};
  }
  throw;
}

void Orders::give(FileSystem& files, const fs::path& cache, std::string_view order) try {
  files.create(cache / kFolder / order);
} catch (const std::system_error& error) {
  // A file in the folder's place gives the same error as an order that stands already.
  if (!has_code(error, std::errc::file_exists) || files.list(cache / kFolder / order).empty()) {
    throw;
  }
}

void Orders::lift(FileSystem& files, const fs::path& cache, std::string_view order) {
  files.remove(cache / kFolder / order);
}

std::string Orders::text() const {
  std::string text = is_off ? "off" : "on";
  for (const std::string& ban : bans) {
    text += ", " + ban + " is banned";
  }
  return text;
}

}  // namespace simmer::cache
