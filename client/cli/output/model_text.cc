#include "client/cli/output/model_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <variant>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/output/array_text.h"
#include "client/cli/output/table.h"
#include "client/cli/output/text_output.h"

namespace warpfold::cli {
namespace {

constexpr size_t kMostMarked = 5;

// The greatest of a billion normal values is about 6 standard deviations out.
constexpr double kLeastOutlier = 10;

// "1 tensor" or "1,200 tensors".
std::string Counted(int64_t count, const char* noun) {
  std::string text = absl::StrCat(count);
  for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return absl::StrCat(text, " ", noun, count == 1 ? "" : "s");
}

std::string Brief(const Scalar& value) {
  if (!std::holds_alternative<double>(value)) return ToString(value);
  return absl::StrFormat("%.3g", std::get<double>(value));
}

// Only none is 0%, and only all is 100%.
std::string Percent(int64_t part, int64_t whole) {
  if (part == 0 || part == whole) return part == 0 ? "0%" : "100%";
  const double percent = 100 * Share(part, whole);
  if (percent < 0.1) return "<0.1%";
  return percent > 99.9 ? ">99.9%" : absl::StrFormat("%.1f%%", percent);
}

// The least of the `count` highest scores.
double Bar(std::vector<double> scores, size_t count) {
  if (scores.empty()) return std::numeric_limits<double>::infinity();
  std::ranges::sort(scores, std::greater());
  return scores[std::min(count, scores.size()) - 1];
}

// What sets a row apart: "!" if it is broken, and "*" if it is among the worst of the others.
struct Mark {
  Mark(bool broken, bool worst, bool colored) {
    if (!broken && !worst) return;
    sign = broken ? "!" : "*";
    if (colored) color = broken ? Table::Color::kRed : Table::Color::kYellow;
  }

  const char* sign = "";
  Table::Color color = Table::Color::kPlain;
};

// The axis that all of a table's histograms share, so that their scales can be compared.
class MagnitudeAxis {
 public:
  // It reaches the greatest value of any tensor. At the low end, where every tensor has a long thin
  // tail, the first column takes up to a twentieth of each.
  explicit MagnitudeAxis(const std::vector<TensorSummary>& tensors) {
    for (const TensorSummary& tensor : tensors) {
      const int64_t total = std::reduce(tensor.magnitudes.begin(), tensor.magnitudes.end());
      int64_t so_far = 0;
      for (int bin = 0; bin < kBins; ++bin) {
        so_far += tensor.magnitudes[bin];
        if (so_far > total / 20) low_ = std::min(low_, bin);
        if (tensor.magnitudes[bin] > 0) high_ = std::max(high_, bin);
      }
    }
  }

  std::string Heading() const {
    if (low_ > high_) return "";
    return absl::StrCat("|x| 2^", kLowestPower + low_, " to 2^", kLowestPower + high_);
  }

  // A column that has any value at all shows, so an outlier does too.
  std::string Draw(const Magnitudes& magnitudes) const {
    constexpr std::array kBars = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    if (low_ > high_) return "";
    const int bins_per_column = (high_ - low_) / kMostColumns + 1;
    std::vector<int64_t> columns((high_ - low_) / bins_per_column + 1);
    for (int bin = 0; bin <= high_; ++bin) {
      columns[std::max(bin - low_, 0) / bins_per_column] += magnitudes[bin];
    }
    const int64_t tallest = std::ranges::max(columns);
    std::string bars;
    for (const int64_t count : columns) {
      bars += kBars[static_cast<size_t>(std::ceil(Share(count, tallest) * (kBars.size() - 1)))];
    }
    return bars;
  }

 private:
  static constexpr int kBins = std::tuple_size_v<Magnitudes>;
  static constexpr int kMostColumns = 20;

  int low_ = kBins;
  int high_ = -1;
};

std::string NotesOn(const TensorSummary& tensor, bool outlier) {
  std::vector<std::string> notes;
  if (tensor.nan > 0) notes.push_back(absl::StrCat(tensor.nan, " NaN"));
  if (tensor.inf > 0) notes.push_back(absl::StrCat(tensor.inf, " inf"));
  if (outlier) notes.push_back(absl::StrFormat("outlier at %.0f std", tensor.Outlier()));
  return absl::StrJoin(notes, ", ");
}

std::string SkippedLines(const std::vector<Skipped>& skipped) {
  std::string text;
  for (const auto& [name, reason] : skipped) {
    absl::StrAppend(&text, "skipped ", OneLine(name), ": ", OneLine(reason), "\n");
  }
  return text;
}

std::string InspectionTable(const std::vector<TensorSummary>& tensors, bool color) {
  std::vector<double> outliers(tensors.size());
  std::ranges::transform(tensors, outliers.begin(), &TensorSummary::Outlier);
  const double bar = std::max(Bar(outliers, kMostMarked), kLeastOutlier);
  const MagnitudeAxis axis(tensors);

  Table table({3, 4, 5, 6, 7});
  table.Add({"", "NAME", "TYPE", "MIN", "MAX", "MEAN", "STD", "ZEROS", axis.Heading(), ""});
  for (const TensorSummary& tensor : tensors) {
    const bool outlier = tensor.Outlier() >= bar;
    const Mark mark(tensor.nan + tensor.inf > 0, outlier, color);
    const auto& finite = tensor.finite;
    table.Add({mark.sign, tensor.name, FormatType(tensor.dtype, tensor.shape),
               finite ? Brief(finite->min) : "-", finite ? Brief(finite->max) : "-",
               finite ? Brief(finite->mean) : "-", finite ? Brief(finite->std) : "-",
               Percent(tensor.zeros, tensor.values), axis.Draw(tensor.magnitudes),
               NotesOn(tensor, outlier)},
              mark.color);
  }
  return table.ToString();
}

// "f32[2,3]", or "f32/bf16[2,3]".
std::string TypesOf(const TensorDifference& tensor) {
  const auto [first, second] = tensor.dtypes;
  return (first == second ? "" : absl::StrCat(Name(first), "/")) + FormatType(second, tensor.shape);
}

std::string DifferenceTable(const std::vector<TensorDifference>& changed, bool color) {
  std::vector<double> errors(changed.size());
  std::ranges::transform(changed, errors.begin(), &TensorDifference::relative_error);
  const double bar = Bar(errors, std::clamp<size_t>(changed.size() / 4, 1, kMostMarked));

  Table table({3, 4, 5, 6});
  table.Add({"", "NAME", "TYPE", "CHANGED", "MAX DIFFERENCE", "RELATIVE ERROR", "COSINE", ""});
  for (const TensorDifference& tensor : changed) {
    const bool worst = tensor.relative_error >= bar && tensor.relative_error > 0;
    const Mark mark(tensor.non_finite > 0, worst, color);
    table.Add({mark.sign, tensor.name, TypesOf(tensor), Percent(tensor.changed, tensor.values),
               Brief(tensor.max_difference), Brief(tensor.relative_error),
               tensor.cosine ? absl::StrFormat("%.8f", *tensor.cosine) : "-",
               tensor.non_finite > 0 ? absl::StrCat(tensor.non_finite, " not finite") : ""},
              mark.color);
  }
  return table.ToString();
}

// Adds ", 3 skipped" or the like, unless there are none.
void AddCount(size_t count, const char* what, std::string& text) {
  if (count > 0) absl::StrAppend(&text, ", ", count, " ", what);
}

}  // namespace

std::string ToText(const Inspection& inspection, bool color) {
  int64_t values = 0;
  int64_t nan = 0;
  int64_t inf = 0;
  for (const TensorSummary& tensor : inspection.tensors) {
    values += tensor.values;
    nan += tensor.nan;
    inf += tensor.inf;
  }
  std::string text = inspection.tensors.empty() ? "" : InspectionTable(inspection.tensors, color);
  absl::StrAppend(&text, SkippedLines(inspection.skipped),
                  Counted(std::ssize(inspection.tensors), "tensor"), ", ", Counted(values, "value"),
                  ": ", nan, " NaN, ", inf, " inf");
  AddCount(inspection.skipped.size(), "skipped", text);
  return text + "\n";
}

std::string ToText(const Comparison& comparison, bool color) {
  std::vector<TensorDifference> changed = comparison.tensors;
  std::erase_if(changed, [](const TensorDifference& tensor) { return tensor.changed == 0; });
  std::string text = changed.empty() ? "" : DifferenceTable(changed, color);

  constexpr std::array kSides = {"only in the first", "only in the second"};
  for (size_t side = 0; side < kSides.size(); ++side) {
    for (const std::string& name : comparison.only_in[side]) {
      absl::StrAppend(&text, kSides[side], ": ", OneLine(name), "\n");
    }
  }
  for (const auto& [name, shapes] : comparison.reshaped) {
    absl::StrAppend(&text, "reshaped ", OneLine(name), ": ", ShapeToString(shapes[0]), " to ",
                    ShapeToString(shapes[1]), "\n");
  }
  absl::StrAppend(&text, SkippedLines(comparison.skipped),
                  Counted(std::ssize(comparison.tensors) - std::ssize(changed), "tensor"),
                  " equal");
  AddCount(changed.size(), "changed", text);
  AddCount(comparison.only_in[0].size(), kSides[0], text);
  AddCount(comparison.only_in[1].size(), kSides[1], text);
  AddCount(comparison.reshaped.size(), "reshaped", text);
  AddCount(comparison.skipped.size(), "skipped", text);
  return text + "\n";
}

std::string ToText(const Upload& upload) {
  std::string text;
  for (const TensorInfo& tensor : upload.tensors) text += ToText(tensor);
  return text + SkippedLines(upload.skipped);
}

}  // namespace warpfold::cli
