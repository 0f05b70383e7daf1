// What must hold for any bytes. fuzz_test.cpp runs it in CI, and docs/internals/cache-format.md
// shows it with libFuzzer.

#include "fuzz_target.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <vector>

#include "cache/format/line.h"
#include "cache/format/reader.h"
#include "cache/format/record_json.h"
#include "cache/upkeep/history.h"

namespace simmer::cache {
namespace {

void require(bool holds, const char* claim) {
  if (!holds) {
    throw std::logic_error(std::string("it is not true that ") + claim);
  }
}

std::vector<Record> read_in_pieces(std::string_view bytes, std::size_t piece) {
  std::vector<Record> records;
  Reader reader({[&](std::size_t, Record record) { records.push_back(std::move(record)); },
                 [](std::size_t, const std::string&) {}, [](std::size_t, std::string_view) {}},
                {});
  for (std::size_t at = 0; at < bytes.size() && reader.feed(bytes.substr(at, piece));) {
    at += piece;
  }
  reader.finish(/*may_grow=*/false);
  return records;
}

std::optional<Record> parse(const std::string& json) try {
  return record_from_json(json);
} catch (const DamagedRecord&) {
  return std::nullopt;
}

}  // namespace

std::size_t check_as_file(std::string_view bytes) {
  const std::vector<Record> records = read_in_pieces(bytes, bytes.size());
  require(read_in_pieces(bytes, 7) == records, "pieces read like the whole");
  Merger merger;
  for (const Record& record : records) {
    merger.add(record);
    require(!merger.add(record), "a repeated record adds nothing");
  }
  require(std::move(merger).take_records().size() <= records.size(), "merging invents nothing");
  return records.size();
}

bool check_as_record(const std::string& json) {
  const std::optional<Record> record = parse(json);
  if (record) {
    // A tree sorts the keys, and keeps only the last value of each.
    require(parse(nlohmann::json::parse(json).dump()) == record, "it reads like its JSON tree");
    const std::string stored = record_to_json(*record);
    require(record_to_json(record_from_json(stored)) == stored, "storing again changes nothing");
  }
  return record.has_value();
}

}  // namespace simmer::cache

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  simmer::cache::check_as_file({data, size});
  simmer::cache::check_as_record({data, size});
  // Past the checksum, which a fuzzer cannot forge.
  const std::string_view line(data, std::find(data, data + size, '\n'));
  if (const std::size_t key = line.find(R"("record":)"); key != std::string_view::npos) {
    const std::string_view rest = line.substr(line.find(':', key) + 1);
    simmer::cache::check_as_record(std::string(rest.substr(0, rest.size() - 1)));
  }
  return 0;
}
