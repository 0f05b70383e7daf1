#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cache/record.h"
#include "cache/text.h"

namespace simmer::cache {

/// A file is given up as foreign after so many bytes, or foreign lines, without a record.
inline constexpr std::size_t kMaxBytesWithoutRecord = std::size_t{16} << 20;
inline constexpr std::size_t kMaxForeignLinesInARow = 1000;

/// Turns the bytes of one file into records, in bounded memory.
class Reader {
 public:
  struct Handlers {
    std::function<void(std::size_t line, Record)> on_record;
    std::function<void(std::size_t line, const std::string& cause)> on_damage;
    std::function<void(std::size_t line, std::string_view text)> on_newer_format;
  };

  /// The start of a line.
  struct Position {
    std::uint64_t offset = 0;
    std::size_t line = 1;
  };

  Reader(Handlers handlers, Position start);

  /// Takes the next bytes, cut anywhere. Returns false once the file is not worth reading on.
  bool feed(std::string_view bytes);

  /// Call at the end of the file. Half a record there is no damage if the file `may_grow`.
  void finish(bool may_grow);

  /// Where to go on once the file has grown.
  Position position() const { return utf16_ ? Position{} : position_; }
  /// Empty unless the file was given up.
  const std::string& refusal() const { return refusal_; }

 private:
  void recognise(std::string_view first_bytes);
  void take_text(std::string_view text);
  void shorten_line();
  void take_entries(std::string_view text, bool may_be_unfinished);
  void take_entry(std::string_view entry, bool may_be_unfinished);

  Handlers handlers_;
  Position position_;
  std::uint64_t offset_;
  std::optional<Utf16Decoder> utf16_;
  std::string line_;  // the part of it that earlier bytes brought
  std::size_t bytes_without_record_ = 0;
  std::size_t foreign_lines_ = 0;
  std::string refusal_;
};

}  // namespace simmer::cache
