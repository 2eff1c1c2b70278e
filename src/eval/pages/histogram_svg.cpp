#include "eval/pages/histogram_svg.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "eval/pages/html_text.hpp"

namespace throng {
namespace {

// The picture's size, and the edges of the plot in it.
constexpr int kWidth = 560;
constexpr int kHeight = 230;
constexpr int kLeft = 48;
constexpr int kRight = 544;
constexpr int kTop = 12;
constexpr int kBottom = 186;
/// The logarithm at the plot's foot. It is below 0, so that a count of one shows.
constexpr double kFoot = -0.5;
constexpr double kMostTicks = 10;

class Plot {
 public:
  explicit Plot(const Histogram& histogram) : low_(histogram.low), high_(histogram.high) {
    for (const Histogram::Series& series : histogram.series) {
      for (const double count : series.counts) {
        if (count > 1) decades_ = std::max(decades_, static_cast<int>(std::ceil(std::log10(count))));
      }
    }
  }

  double x(double score) const {
    return kLeft + (kRight - kLeft) * std::clamp((score - low_) / (high_ - low_), 0., 1.);
  }

  /// A line and a label at each power of ten.
  std::string count_axis() const {
    std::string svg;
    for (int decade = 0; decade <= decades_; ++decade) {
      const int thousands = std::min(decade / 3, 4);
      svg += fmt::format(
          R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}{5}</text>)",
          kLeft, kRight, y(std::pow(10., decade)), kLeft - 6, std::pow(10., decade - 3 * thousands),
          std::string_view(" kMGT").substr(thousands, thousands > 0 ? 1 : 0));
    }
    return svg;
  }

  /// Ticks at multiples of 1, 2 or 5 times a power of ten.
  std::string score_axis() const {
    const double least_step = (high_ - low_) / kMostTicks * (1 - 1e-9);
    const double unit = std::pow(10., std::floor(std::log10(least_step)));
    const double step = unit * (least_step <= 2 * unit ? 2 : (least_step <= 5 * unit ? 5 : 10));
    std::string svg = fmt::format(R"(<path class="axis" d="M{} {}H{}"/>)", kLeft, kBottom, kRight);
    const auto last = static_cast<int64_t>(std::floor(high_ / step + 1e-9));
    for (auto tick = static_cast<int64_t>(std::ceil(low_ / step - 1e-9)); tick <= last; ++tick) {
      const double score = static_cast<double>(tick) * step;
      svg += fmt::format(
          R"(<path class="axis" d="M{0:.1f} {1}v5"/><text x="{0:.1f}" y="{2}" text-anchor="middle">{3:g}</text>)",
          x(score), kBottom, kBottom + 19, score);
    }
    return svg;
  }

  /// The outline of the bars, as a path's data.
  std::string outline(const std::vector<double>& counts) const {
    const double width = static_cast<double>(kRight - kLeft) / static_cast<double>(counts.size());
    std::string path;
    for (int64_t bin = 0; bin < std::ssize(counts); ++bin) {
      if (!(counts[bin] > 0)) continue;
      const double left = kLeft + static_cast<double>(bin) * width;
      if (path.empty() || path.back() == 'Z') path += fmt::format("M{:.1f} {}", left, kBottom);
      path += fmt::format("V{:.1f}H{:.1f}", y(counts[bin]), left + width);
      if (bin + 1 == std::ssize(counts) || !(counts[bin + 1] > 0)) path += fmt::format("V{}Z", kBottom);
    }
    return path;
  }

 private:
  double y(double count) const {
    return kBottom - (kBottom - kTop) * (std::max(std::log10(count), kFoot) - kFoot) / (decades_ - kFoot);
  }

  double low_;
  double high_;
  int decades_ = 1;
};

}  // namespace

std::string histogram_svg(const Histogram& histogram) {
  require(
      histogram.low < histogram.high && std::isfinite(histogram.high - histogram.low) && histogram.series.size() <= 3,
      "a histogram must have a finite range, and at most three series");
  const Plot plot(histogram);
  std::string svg = plot.count_axis();
  std::string legend;
  for (size_t index = 0; index < histogram.series.size(); ++index) {
    const Histogram::Series& series = histogram.series[index];
    svg += fmt::format(R"(<path class="bars series{}" d="{}"/>)", index, plot.outline(series.counts));
    legend += fmt::format(R"(<span><i class="series{}"></i>{}</span>)", index, html_text(series.name));
  }
  svg += plot.score_axis();
  if (std::isfinite(histogram.threshold)) {
    svg += fmt::format(R"(<path class="threshold" d="M{:.1f} {}V{}"/>)", plot.x(histogram.threshold), kTop, kBottom);
    legend += fmt::format(R"(<span><i class="threshold"></i>threshold {:.4f}</span>)", histogram.threshold);
  }
  return fmt::format(
      R"(<div class="histogram"><svg viewBox="0 0 {0} {1}" role="img" aria-label="A histogram of {2}">{3})"
      R"(<text x="{4}" y="{5}" text-anchor="middle">{2}</text></svg>)"
      R"(<div class="legend">{6}<span>counts on a logarithmic scale</span></div></div>)"
      "\n",
      kWidth, kHeight, html_text(histogram.axis), svg, (kLeft + kRight) / 2, kHeight - 6, legend);
}

}  // namespace throng
