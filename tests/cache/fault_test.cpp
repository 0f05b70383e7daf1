#include <atomic>
#include <cerrno>
#include <future>
#include <system_error>

#include "cache/format/line.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// While `error` is set, writes stop halfway and the file "bad.jsonl" cannot be read.
struct FaultyFileSystem : FileSystem {
  void read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    if (file.filename() == "bad.jsonl") {
      fail_if_set();
    }
    FileSystem::read(file, offset, on_chunk);
  }

  void append(const fs::path& file, std::string_view bytes) override {
    ++appends;
    FileSystem::append(file, error == 0 ? bytes : bytes.substr(0, bytes.size() / 2));
    fail_if_set();
  }

  void fail_if_set() const {
    if (error != 0) {
      throw std::system_error(error, std::generic_category());
    }
  }

  int error = 0;
  int appends = 0;
};

class FaultTest : public CacheTest {
 protected:
  Store open_faulty(int error) {
    disk_->error = error;
    return open({.writable = folder_}, disk_);
  }

  void expect_one_message_for_writes(int error) {
    Store store = open_faulty(error);
    for (int attempt = 0; attempt < 20; ++attempt) {
      store.append(sample_record("a"));
    }
    EXPECT_THAT(store.load(), IsEmpty());
    EXPECT_THAT(trouble_, ElementsAre(HasSubstr(std::generic_category().message(error))));
    EXPECT_EQ(disk_->appends, 3);
  }

  std::shared_ptr<FaultyFileSystem> disk_ = std::make_shared<FaultyFileSystem>();
};

TEST_F(FaultTest, FullDisk) { expect_one_message_for_writes(ENOSPC); }

TEST_F(FaultTest, ReadOnlyFileSystem) { expect_one_message_for_writes(EROFS); }

TEST_F(FaultTest, StaleHandleOnWrite) { expect_one_message_for_writes(ESTALE); }

TEST_F(FaultTest, WritingResumesAfterAPassingFault) {
  Store store = open_faulty(0);
  store.append(sample_record("before"));
  disk_->error = ESTALE;
  store.append(sample_record("during"));
  disk_->error = 0;
  store.append(sample_record("after"));
  EXPECT_THAT(stored_cases(), ElementsAre("after", "before"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("cannot use")));
}

TEST_F(FaultTest, StaleHandleOnReadLosesOneFile) {
  write_file("bad.jsonl", encode_line(sample_record("a")));
  write_file("good.jsonl", encode_line(sample_record("b")));
  Store store = open_faulty(ESTALE);
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("bad.jsonl (Stale file handle)")));
}

TEST_F(FaultTest, FileDeletedAfterTheListingIsNoTrouble) {
  write_file("bad.jsonl", encode_line(sample_record("a")));
  EXPECT_THAT(open_faulty(ENOENT).load(), IsEmpty());
  EXPECT_THAT(trouble_, IsEmpty());
}

TEST_F(FaultTest, FolderThatCannotBeCreated) {
  write_file("file", "");
  open({.writable = folder_ / "file" / "cache"}).append(sample_record("a"));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("SIMMER_CACHE_DIR")));
}

/// Until `answer` is set, every call hangs whose path holds "hung".
struct HangingFileSystem : FileSystem {
  std::vector<FileInfo> list(const fs::path& location) override {
    hang_at(location);
    return FileSystem::list(location);
  }

  void read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    hang_at(file);
    FileSystem::read(file, offset, on_chunk);
  }

  void create(const fs::path& file) override {
    if (hang_at(file)) {
      throw std::system_error(EIO, std::generic_category());
    }
    FileSystem::create(file);
  }

  bool hang_at(const fs::path& path) {
    const bool hangs = path.string().find("hung") != std::string::npos;
    if (hangs) {
      ++hung_calls;
      answered.wait();
    }
    return hangs;
  }

  std::promise<void> answer;
  std::shared_future<void> answered = answer.get_future();
  std::atomic<int> hung_calls = 0;
};

class HangTest : public CacheTest {
 protected:
  void TearDown() override {
    disk_->answer.set_value();
    CacheTest::TearDown();
  }

  Store open_with_deadline(Locations locations) {
    return open(std::move(locations), with_deadline(disk_, std::chrono::seconds(1)));
  }

  std::shared_ptr<HangingFileSystem> disk_ = std::make_shared<HangingFileSystem>();
};

TEST_F(HangTest, AFileThatHangsLosesOnlyItselfAndIsNotAskedAgain) {
  write_file("hung.jsonl", encode_line(sample_record("a")));
  write_file("sound.jsonl", encode_line(sample_record("b")));
  Store store = open_with_deadline({.writable = folder_});
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(store.load(), ElementsAre(sample_record("b")));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("hung.jsonl (the file system gave no answer")));
  EXPECT_EQ(disk_->hung_calls, 1);
}

TEST_F(HangTest, AFolderThatHangsHoldsUpNeitherBundlesNorEveryWrite) {
  write_file("bundle", encode_line(sample_record("a")));
  Store store =
      open_with_deadline({.writable = folder_ / "hung", .read_only = {folder_ / "bundle"}});
  EXPECT_THAT(store.load(), ElementsAre(sample_record("a")));
  for (int attempt = 0; attempt < 20; ++attempt) {
    store.append(sample_record("b"));
  }
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("cannot use")));
  EXPECT_EQ(disk_->hung_calls, 3);
}

TEST_F(FaultTest, FailuresAndLongFilesPassThroughTheDeadline) {
  std::string lines;
  for (int i = 0; i < 40; ++i) {
    lines += encode_line(sample_record(std::to_string(i) + std::string(100'000, 'x')));
  }
  write_file("good.jsonl", lines);
  write_file("bad.jsonl", encode_line(sample_record("a")));
  disk_->error = ESTALE;
  EXPECT_EQ(open({.writable = folder_}, with_deadline(disk_)).load().size(), 40);
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("bad.jsonl (Stale file handle)")));
}

}  // namespace
}  // namespace simmer::cache
