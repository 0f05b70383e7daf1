#include "cache/io/deadline.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

class NoAnswer final : public std::error_category {
 public:
  /// The code is the number of milliseconds waited.
  static std::system_error after(std::chrono::milliseconds patience) {
    static const auto* const category = new NoAnswer;  // calls go on during exit
    return {static_cast<int>(patience.count()), *category};
  }

  const char* name() const noexcept override { return "deadline"; }
  std::string message(int waited) const override {
    return "the file system gave no answer in " + std::to_string(waited) + " ms";
  }
  std::error_condition default_error_condition(int /*waited*/) const noexcept override {
    return std::errc::timed_out;
  }
};

/// One call, as its thread and its caller share it. Either may outlive the other.
class Errand {
 public:
  /// On its thread. Lends the chunk to the caller, and returns false if that has left.
  bool offer(std::string_view chunk) {
    std::unique_lock lock(mutex_);
    chunk_ = chunk;
    is_lent_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !is_lent_ || is_abandoned_; });
    return !is_abandoned_;
  }

  void finish(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::move(failure);
    is_done_ = true;
    changed_.notify_all();
  }

  /// On the caller's. Gives back any chunk, and returns the next, or nothing at the end.
  std::optional<std::string_view> await(std::chrono::milliseconds patience) {
    // In slices, so that a process that was suspended does not wake up to a timeout.
    constexpr int kSlices = 10;
    std::unique_lock lock(mutex_);
    is_lent_ = chunk_.has_value();
    changed_.notify_all();
    for (int slice = 0; slice < kSlices; ++slice) {
      if (changed_.wait_for(lock, patience / kSlices, [&] { return chunk_ || is_done_; })) {
        if (!chunk_ && failure_) {
          std::rethrow_exception(failure_);
        }
        return std::exchange(chunk_, std::nullopt);
      }
    }
    throw NoAnswer::after(patience);
  }

  void abandon() {
    const std::scoped_lock lock(mutex_);
    is_abandoned_ = true;
    changed_.notify_all();
  }

  bool is_done() const { return is_done_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string_view> chunk_;  // until the caller has seen it
  bool is_lent_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> is_done_ = false;
  bool is_abandoned_ = false;
};

class DeadlineFileSystem final : public FileSystem {
 public:
  DeadlineFileSystem(std::shared_ptr<FileSystem> inner, std::chrono::milliseconds patience)
      : inner_(std::move(inner)), patience_(patience) {}

  std::vector<FileInfo> list(const fs::path& location) override {
    const auto files = std::make_shared<std::vector<FileInfo>>();
    run(location, [=](FileSystem& inner, Errand&) { *files = inner.list(location); });
    return std::move(*files);
  }

  void read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    const auto pass_on = [=](FileSystem& inner, Errand& errand) {
      inner.read(file, offset, [&](std::string_view chunk) { return errand.offer(chunk); });
    };
    run(file, pass_on, on_chunk);
  }

  void create(const fs::path& file) override {
    run(file, [=](FileSystem& inner, Errand&) { inner.create(file); });
  }

  void append(const fs::path& file, std::string_view bytes) override {
    run(file, [file, copy = std::string(bytes)](FileSystem& inner, Errand&) {
      inner.append(file, copy);
    });
  }

  void sync(const fs::path& file) override {
    run(file, [=](FileSystem& inner, Errand&) { inner.sync(file); });
  }

  void rename(const fs::path& file, const fs::path& to) override {
    run(file, [=](FileSystem& inner, Errand&) { inner.rename(file, to); });
  }

  void remove(const fs::path& file) override {
    run(file, [=](FileSystem& inner, Errand&) { inner.remove(file); });
  }

 private:
  /// It must own all that it uses.
  using Work = std::function<void(FileSystem&, Errand&)>;

  struct Hang {
    fs::path path;
    std::shared_ptr<Errand> errand;
  };

  bool is_hopeless(const fs::path& path) {
    std::erase_if(hangs_, [](const Hang& hang) { return hang.errand->is_done(); });
    const auto folder = [](const Hang& hang) { return hang.path.parent_path(); };
    return std::ranges::count(hangs_, path, &Hang::path) > 0 ||
           std::ranges::count(hangs_, path.parent_path(), folder) > 1;
  }

  void run(const fs::path& path, Work work, const ChunkHandler& on_chunk = {}) {
    if (is_hopeless(path)) {
      throw NoAnswer::after(patience_);
    }
    const auto errand = std::make_shared<Errand>();
    std::thread([errand, inner = inner_, work = std::move(work)] {
      try {
        work(*inner, *errand);
        errand->finish(nullptr);
      } catch (...) {
        errand->finish(std::current_exception());
      }
    }).detach();
    try {
      for (auto chunk = errand->await(patience_); chunk && on_chunk(*chunk);) {
        chunk = errand->await(patience_);
      }
      errand->abandon();
    } catch (...) {
      errand->abandon();
      hangs_.push_back({path, errand});
      throw;
    }
  }

  std::shared_ptr<FileSystem> inner_;
  std::chrono::milliseconds patience_;
  std::vector<Hang> hangs_;
};

}  // namespace

std::shared_ptr<FileSystem> with_deadline(std::shared_ptr<FileSystem> inner,
                                          std::chrono::milliseconds patience) {
  return std::make_shared<DeadlineFileSystem>(std::move(inner), patience);
}

}  // namespace simmer::cache
