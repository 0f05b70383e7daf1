#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "cache/option_table.h"

/// Simmer's variables as people type them. A job file, a container's settings or a service unit
/// hands them over with no shell in between, so quotes, `~` and `$HOME` arrive as they were typed.
namespace simmer::cache {

/// Without the blanks and the quotes around it. Takes null for a variable that is not set.
std::string_view unquoted(const char* value);

/// In lower case and without blanks. Items that only a blank or a semicolon parts get a comma.
std::string typed_words(const char* value);

/// With a leading `~` or `~user` replaced by the home folder, if there is one.
std::string with_home(std::string_view path);

/// The same, and with each `$NAME` or `${NAME}` that is set replaced by its value.
std::filesystem::path typed_path(const char* value);

/// Absolute if it can be made so, since the job may change its working folder before it is used.
std::filesystem::path anchored(const std::filesystem::path& path);

/// Of a list that colons part.
std::vector<std::filesystem::path> typed_paths(const char* value);

/// A sentence for each variable of the process that looks like a setting and is none.
std::vector<std::string> unknown_variables();

}  // namespace simmer::cache
