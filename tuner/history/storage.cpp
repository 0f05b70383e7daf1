#include "tuner/history/storage.h"

#include <c10/util/ScopeExit.h>

#include "tuner/device/fork_gate.h"

namespace simmer::tuner {
namespace {

/// Counts the calls that are under way.
class CountingFileSystem final : public cache::FileSystem {
 public:
  using Path = std::filesystem::path;

  CountingFileSystem(std::shared_ptr<FileSystem> inner, std::atomic<int>& calls)
      : inner_(std::move(inner)), calls_(calls) {}

  std::vector<cache::FileInfo> list(const Path& location) override {
    return call(&FileSystem::list, location);
  }
  void read(const Path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    call(&FileSystem::read, file, offset, on_chunk);
  }
  void create(const Path& file) override { call(&FileSystem::create, file); }
  void append(const Path& file, std::string_view bytes) override {
    call(&FileSystem::append, file, bytes);
  }
  void sync(const Path& file) override { call(&FileSystem::sync, file); }
  void rename(const Path& file, const Path& to) override { call(&FileSystem::rename, file, to); }
  void remove(const Path& file) override { call(&FileSystem::remove, file); }
  bool is_private(const Path& folder, bool may_create) override {
    return call(&FileSystem::is_private, folder, may_create);
  }

 private:
  template <typename Value, typename... Parameters>
  Value call(Value (FileSystem::*method)(Parameters...), const auto&... arguments) {
    ++calls_;
    const auto leave = c10::make_scope_exit([this] { --calls_; });
    return ((*inner_).*method)(arguments...);
  }

  std::shared_ptr<FileSystem> inner_;
  std::atomic<int>& calls_;
};

}  // namespace

Storage::Storage(cache::Locations locations, const cache::Store::TroubleHandler& on_trouble,
                 const FileSystemFactory& make_file_system)
    : on_trouble_(on_trouble),
      control_files_(counted(make_file_system)),
      crash_log_(locations.writable, on_trouble, counted(make_file_system)),
      store_(
          std::move(locations),
          [this](const std::string& text) {
            ahead_ ? void(ahead_->trouble = text) : on_trouble_(text);
          },
          counted(make_file_system)) {}

std::shared_ptr<cache::FileSystem> Storage::counted(const FileSystemFactory& make_file_system) {
  return std::make_shared<CountingFileSystem>(make_file_system(cache::kFileDeadline), calls_);
}

std::optional<std::string> Storage::read_ahead() {
  ReadAhead& ahead = ahead_.emplace();
  cache::Bookmarks unused;
  store_.read_all(unused, [&](const std::filesystem::path& location, cache::Record record) {
    ahead.records.emplace_back(location.native(), std::move(record));
  });
  return store_.has_read_all() ? std::nullopt : std::optional(ahead.trouble);
}

void Storage::read_all(cache::Bookmarks& bookmarks, const cache::Store::RecordHandler& on_record) {
  const ForkGate::Outside outside;
  std::optional<ReadAhead> ahead = std::exchange(ahead_, std::nullopt);
  if (!ahead) {
    store_.read_all(bookmarks, on_record);
    return;
  }
  if (!ahead->trouble.empty()) {
    on_trouble_(ahead->trouble);  // about a setting
  }
  for (auto& [location, record] : ahead->records) {
    on_record(location, std::move(record));
  }
}

void Storage::append(const cache::Record& record) {
  const ForkGate::Outside outside;
  store_.append(record);
}

}  // namespace simmer::tuner
