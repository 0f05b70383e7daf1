#include "tools/commands/profile/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "cache/text.h"
#include "tools/cli/table.h"

namespace simmer::command {
namespace profile_text {
namespace {

using Json = nlohmann::ordered_json;
using cli::Table;
constexpr Table::Align kRight = Table::Align::kRight;

double number(const Json& row, const char* key) { return row.at(key).get<double>(); }
std::string ms(double value) { return fmt::format("{:.2f}", value); }
std::string percent(double part, double whole) {
  return fmt::format("{:.0f}%", 100 * part / whole);
}

/// A kernel's name or a chain's can be very long.
std::string clipped(const Json& words, std::size_t most) {
  const auto text = words.get<std::string>();
  return text.size() <= most ? text : text.substr(0, most - 3) + "...";
}

std::string server(const Json& op) {
  const Json& served_by = op.at("served_by");
  return served_by.is_null() ? "stock: " + op.at("reason").get<std::string>()
                             : served_by.get<std::string>();
}

std::string reached(const Json& row) {
  return row.at("roofline_ms").is_null() ? ""
                                         : percent(number(row, "roofline_ms"), number(row, "ms"));
}

void print_heading(const Json& report, std::ostream& out) {
  const std::map<std::string, const char*> spans{
      {"optimizer", "from one step of the optimizer to the next"},
      {"backward", "from the end of one backward pass to that of the next"},
      {"sequence", "one round of a sequence of ops that repeats"}};
  const bool is_cpu = report.at("device") == "CPU";
  out << fmt::format(
      "A step takes {} ms on {}: {} ms in {}, and {} ms {}.\nThis is the mean of {}, each {}.\n",
      ms(number(report, "step_ms")), report.at("device").get<std::string>(),
      ms(number(report, "busy_ms")), is_cpu ? "ops" : "kernels", ms(number(report, "waiting_ms")),
      is_cpu ? "between them" : "in which the GPU waits for the host",
      cache::count_text(report.at("steps"), "step"), spans.at(report.at("step_sign")));
  if (const int ranks = report.at("ranks"); ranks > 1) {
    out << "It is one of " << ranks << " ranks; its collectives include waiting for the others.\n";
  }
  if (report.at("tuning_finished") == false) {
    out << "Tuning had not finished. Run again to resume it, or raise --warmup.\n";
  }
  if (const std::string obstacle = report.at("why_not_fused"); !obstacle.empty()) {
    out << "No ops were fused: " << cache::printable(obstacle) << '\n';
  }
}

void print_shares(const Json& ops, double total, std::ostream& out) {
  std::map<std::string, double> sums;
  for (const Json& op : ops) {
    sums[op.at("served_by").is_null() ? server(op) : "Simmer"] += number(op, "ms");
  }
  std::vector<std::pair<std::string, double>> shares(sums.begin(), sums.end());
  std::ranges::stable_sort(shares, std::greater{}, [](const auto& share) { return share.second; });
  Table table({{"ms", kRight}, {"share", kRight}, {"served by"}});
  for (const auto& [name, time] : shares) {
    table.add({ms(time), percent(time, total), name});
  }
  table.print(out << '\n', "  ");
}

void print_ops(const Json& ops, double total, std::size_t rows, std::ostream& out) {
  Table table({{"ms", kRight},
               {"share", kRight},
               {"calls", kRight},
               {"roofline", kRight},
               {"served by"},
               {"op"}});
  double rest = total;
  for (const Json& op : ops | std::views::take(rows)) {
    rest -= number(op, "ms");
    table.add({ms(number(op, "ms")), percent(number(op, "ms"), total),
               fmt::format("{:g}", number(op, "calls")), reached(op), server(op),
               clipped(op.at("op"), 64)});
  }
  if (ops.size() > rows) {
    table.add(
        {ms(rest), percent(rest, total), "", "", "", fmt::format("{} more", ops.size() - rows)});
  }
  table.print(out << '\n', "  ");
}

void print_gaps(const Json& ops, std::size_t rows, std::ostream& out) {
  std::multimap<double, std::pair<const Json*, const Json*>, std::greater<>> gaps;
  for (const Json& op : ops) {
    for (const Json& c : op.at("cases")) {
      if (!c.at("roofline_ms").is_null() && number(c, "ms") > number(c, "roofline_ms")) {
        gaps.emplace(number(c, "ms") - number(c, "roofline_ms"), std::pair(&op, &c));
      }
    }
  }
  Table table({{"gap ms", kRight}, {"roofline", kRight}, {"served by"}, {"case"}});
  for (const auto& [gap, row] : gaps | std::views::take(rows)) {
    const auto& [op, c] = row;
    table.add({ms(gap), reached(*c), server(*op),
               clipped(op->at("op"), 48) + " " + clipped(c->at("case"), 120)});
  }
  if (!gaps.empty()) {
    table.print(out << "\nThe cases that lose most time against the roofline:\n", "  ");
  }
}

}  // namespace
}  // namespace profile_text

void print_profile(const nlohmann::ordered_json& report, std::size_t rows, std::ostream& out) {
  const auto& ops = report.at("ops");
  double total = 0;
  for (const auto& op : ops) {
    total += profile_text::number(op, "ms");
  }
  profile_text::print_heading(report, out);
  profile_text::print_shares(ops, total, out);
  profile_text::print_ops(ops, total, rows, out);
  profile_text::print_gaps(ops, (rows + 1) / 2, out);
}

}  // namespace simmer::command
