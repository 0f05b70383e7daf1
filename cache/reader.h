#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "cache/record.h"

namespace simmer::cache {

/// A file is given up as foreign after so many bytes without a record.
inline constexpr std::size_t kMaxBytesWithoutRecord = std::size_t{16} << 20;

/// Turns the bytes of one file into records, in bounded memory.
class Reader {
 public:
  /// Line numbers start at 1.
  struct Handlers {
    std::function<void(Record)> on_record;
    std::function<void(std::size_t line, const std::string& cause)> on_damage;
    std::function<void()> on_newer_format;
  };

  explicit Reader(Handlers handlers);

  /// Takes the next bytes, cut anywhere. Returns false once the file is not worth reading on.
  bool feed(std::string_view bytes);

  /// Call at the end of the file.
  void finish();

 private:
  void take_line(bool terminated);
  void take_entry(std::string_view entry, bool may_be_unfinished);

  Handlers handlers_;
  std::string line_;
  std::size_t line_number_ = 1;
  std::size_t bytes_without_record_ = 0;
};

}  // namespace simmer::cache
