#include "tests/cuda_sim/driver/load_meter.h"

#include <algorithm>

namespace warpfold::sim {

void LoadMeter::Record(unsigned lane, const void* site, Range bytes) {
  if (!watched_.Holds(bytes.begin, 1)) return;
  auto& [visits, loads] = sites_[site];
  const size_t visit = visits[lane]++;
  if (visit == loads.size()) loads.emplace_back();
  loads[visit].push_back(bytes);
}

void LoadMeter::Converge() {
  for (auto& [address, site] : sites_) {
    for (std::vector<Range>& load : site.loads) Count(load);
  }
  sites_.clear();
}

void LoadMeter::Count(std::vector<Range>& load) {
  std::ranges::sort(load, {}, &Range::begin);
  const auto sectors_before = [](int64_t end) { return (end + kSectorBytes - 1) / kSectorBytes; };
  int64_t counted = 0;  // The end of the bytes that earlier lanes asked for.
  for (const Range& range : load) {
    const auto begin = static_cast<int64_t>(range.begin);
    const auto size = static_cast<int64_t>(range.size);
    const int64_t end = std::max(begin + size, counted);
    traffic_.lane_loads += 1;
    traffic_.lane_bytes += size;
    traffic_.wanted_bytes += end - std::max(begin, counted);
    traffic_.sectors +=
        sectors_before(end) - std::max(begin / kSectorBytes, sectors_before(counted));
    counted = end;
  }
}

}  // namespace warpfold::sim
