// A report as text, JSON and a chart. Each says so if its figures are simulated.
#pragma once

#include <string>

#include "tests/bench/harness/report.h"

namespace warpfold::bench {

inline constexpr const char* kSimulatedNotice =
    "SIMULATED: no GPU ran, and these figures say nothing about the speed of one";

// The table comes in parts, so that a run can show each row as it ends.
std::string TableHead(const Report& report);
std::string TableRow(const Report& report, const Row& row);
std::string TableFoot(const Report& report);

std::string Json(const Report& report);

// An SVG image of each contestant's GB/s on the suite.
std::string Chart(const Report& report);

}  // namespace warpfold::bench
