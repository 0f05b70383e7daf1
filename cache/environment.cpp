#include "cache/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <utility>

#include "cache/control/profile_folder.h"

namespace simmer::cache {
namespace {

constexpr std::string_view kVariablePrefix = "SIMMER_";

bool is_name_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

/// The caller's own if `user` is empty. Empty if there is none.
std::string home_of(const std::string& user) {
  if (const char* const home = std::getenv("HOME");
      user.empty() && home != nullptr && *home == '/') {
    return home;
  }
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(std::size_t{1} << 16);
  if (user.empty()) {
    ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    ::getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found == nullptr ? "" : found->pw_dir;
}

// Not wordexp(3), which would also split a path at its blanks and expand its wildcards.
std::string with_variables(std::string_view text) {
  std::string result;
  for (auto sign = text.find('$'); sign != std::string_view::npos; sign = text.find('$')) {
    result += text.substr(0, sign);
    text.remove_prefix(sign + 1);
    const bool has_braces = text.starts_with('{');
    const std::string_view rest = text.substr(has_braces ? 1 : 0);
    const std::string name(rest.begin(), std::ranges::find_if_not(rest, is_name_letter));
    const char* const value = std::getenv(name.c_str());
    if (value == nullptr || (has_braces && !rest.substr(name.size()).starts_with('}'))) {
      result += '$';
    } else {
      result += value;
      text.remove_prefix(name.size() + (has_braces ? 2 : 0));
    }
  }
  return result.append(text);
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

/// Empty if `name`, in upper case, is near none. One that is cut short or goes on counts as near.
std::string_view nearest_option(const std::string& name) {
  // Other programs have names such as TIMER_MODE.
  const std::size_t most_typos = name.starts_with(kVariablePrefix) ? 2 : 1;
  const auto distance = [&](const OptionSpec& spec) { return edit_distance(name, spec.name); };
  if (const OptionSpec nearest = std::ranges::min(kOptions, {}, distance);
      distance(nearest) <= most_typos) {
    return nearest.name;
  }
  const auto overlaps = [&](std::string_view known) {
    return name.starts_with(known) ||
           (name.size() > kVariablePrefix.size() && known.starts_with(name));
  };
  const auto* const found = std::ranges::find_if(kOptions, overlaps, &OptionSpec::name);
  return found == kOptions.end() ? "" : found->name;
}

bool is_known_variable(std::string_view name) {
  // The others are those of `simmer run` and `simmer profile`, of the build and of the tests.
  return std::ranges::count(kOptions, name, &OptionSpec::name) > 0 || name == "SIMMER_AUTOLOAD" ||
         name == profile_folder::kVariable || name == "SIMMER_BUILD_DIR" ||
         name.starts_with("SIMMER_TEST_");
}

}  // namespace

std::string_view unquoted(const char* value) {
  const std::string_view text = without_blanks(value == nullptr ? "" : value);
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return is_quoted ? without_blanks(text.substr(1, text.size() - 2)) : text;
}

std::string typed_words(const char* value) {
  std::string text;
  bool follows_blank = false;
  for (const unsigned char letter : unquoted(value)) {
    if (std::isspace(letter) != 0) {
      follows_blank = !text.empty();
      continue;
    }
    if (std::exchange(follows_blank, false) && is_name_letter(letter) &&
        is_name_letter(text.back())) {
      text += ',';
    }
    text += letter == ';' ? ',' : static_cast<char>(std::tolower(letter));
  }
  return text;
}

std::string with_home(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  const std::string home = first.starts_with('~') ? home_of(std::string(first.substr(1))) : "";
  return home + std::string(path.substr(home.empty() ? 0 : first.size()));
}

std::filesystem::path typed_path(const char* value) {
  return with_home(with_variables(unquoted(value)));
}

std::filesystem::path anchored(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute;
}

std::vector<std::filesystem::path> typed_paths(const char* value) {
  std::vector<std::filesystem::path> paths;
  std::istringstream entries(with_variables(unquoted(value)));
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (const std::string_view path = without_blanks(entry); !path.empty()) {
      paths.emplace_back(with_home(path));
    }
  }
  return paths;
}

std::vector<std::string> unknown_variables() {
  std::vector<std::string> complaints;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (is_known_variable(name)) {
      continue;
    }
    std::string upper = name;
    std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return std::toupper(c); });
    if (const std::string_view nearest = nearest_option(upper); !nearest.empty()) {
      complaints.push_back(name + " is no setting of Simmer's; did you mean " +
                           std::string(nearest) + "?");
    } else if (upper.starts_with(kVariablePrefix)) {
      complaints.push_back(name + " is no setting of Simmer's; `simmer doctor` lists them");
    }
  }
  return complaints;
}

}  // namespace simmer::cache
