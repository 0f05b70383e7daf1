#include "tools/command/launch.h"

namespace simmer::command {
namespace {

const cli::Subcommand kBench("bench", "Time stock and Simmer's implementations on single ops",
                             in_helper);

}  // namespace
}  // namespace simmer::command
