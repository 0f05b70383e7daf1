#pragma once

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/text.h"

namespace simmer::cli {

/// Aligned columns of text, which may come from a cache.
class Table {
 public:
  enum class Align : std::uint8_t { kLeft, kRight };
  struct Column {
    std::string title;
    Align align = Align::kLeft;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)), rows_(1) {
    for (const Column& column : columns_) {
      rows_.front().push_back(column.title);
    }
  }

  /// A cell for each column.
  void add(std::vector<std::string> row) {
    for (std::string& cell : row) {
      cell = cache::printable(cell);
    }
    rows_.push_back(std::move(row));
  }

  void print(std::ostream& out, std::string_view indent = "") const {
    std::vector<std::size_t> widths(columns_.size());
    for (const auto& row : rows_) {
      for (std::size_t i = 0; i < widths.size(); ++i) {
        widths[i] = std::max(widths[i], row.at(i).size());
      }
    }
    for (const auto& row : rows_) {
      std::string line(indent);
      for (std::size_t i = 0; i < widths.size(); ++i) {
        const std::string padding(widths[i] - row[i].size(), ' ');
        line += (columns_[i].align == Align::kLeft ? row[i] + padding : padding + row[i]) + "  ";
      }
      out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
    }
  }

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace simmer::cli
