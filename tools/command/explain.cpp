#include "tools/cli/subcommand.h"
#include "tools/command/launch.h"

namespace simmer::command {
namespace {

const cli::Subcommand kExplain("explain", "Show how each case was decided", in_helper);

}  // namespace
}  // namespace simmer::command
