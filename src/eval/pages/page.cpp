#include "eval/pages/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/augment/transform.hpp"
#include "eval/pages/histogram_svg.hpp"
#include "eval/pages/html_text.hpp"

namespace throng {
namespace {

/// A thumbnail's longer side. The style sheet shows it in a square of this size.
constexpr int kThumbnailSide = 112;
constexpr int kThumbnailQuality = 85;

/// Should any text ever get past html_text(), the browser would still run nothing and fetch nothing.
constexpr std::string_view kPolicy =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

constexpr std::string_view kStyle = R"(
* { box-sizing: border-box }
body { max-width: 76rem; margin: 0 auto; padding: 1rem 1.25rem 3rem; background: #fafaf8; color: #22262b;
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; font-weight: 600 }
h2 { font-size: 1.15rem; font-weight: 600; margin: 2rem 0 .6rem; padding-top: .9rem; border-top: 1px solid #dcdcd6 }
p { max-width: 54rem; margin: .6rem 0 }
p, td, figcaption { white-space: pre-wrap }
a { color: #1f5f9e }
.warning { padding: .5rem .8rem; border-left: 4px solid #c98a00; background: #fdf4dc }
.table { overflow-x: auto; margin: .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #e4e4de; text-align: left; vertical-align: top }
th { border-color: #9a9a94; font-weight: 600; vertical-align: bottom }
.number { text-align: right }
td.number { white-space: nowrap }
.case { display: inline-block; vertical-align: top; min-width: min(23rem, 100%); max-width: 100%;
  margin: 0 .6rem .6rem 0; padding: .5rem; border: 1px solid #e0e0da; border-radius: 6px; background: #fff }
.case > p { width: 0; min-width: 100%; margin: 0 0 .3rem; padding: 0 .3rem; font-size: .9rem }
.groups, .pictures, .legend { display: flex; flex-wrap: wrap; gap: .4rem }
.group { padding: .3rem; border: 1px solid transparent; border-radius: 4px }
.group.stands-out { border-color: #d9822b; background: #fff6ec }
.group > p { max-width: 26rem; margin: .15rem 0; font-size: .85rem }
h3 { width: 0; min-width: 100%; margin: 0 0 .2rem; color: #555c64; font-size: .8rem; font-weight: 600 }
figure { width: 112px; margin: 0 }
img, .frame { display: block; width: 112px; height: 112px; object-fit: contain; background: #ecece8 }
figcaption { margin-top: .2rem; color: #555c64; font-size: .72rem; line-height: 1.3 }
.histogram { max-width: 40rem; margin: .8rem 0 }
svg { display: block; width: 100%; font-size: 12px; fill: #555c64 }
.grid { stroke: #e4e4de }
.axis { stroke: #80868c }
.bars { fill: currentColor; fill-opacity: .3; stroke: currentColor }
.series0 { color: #2b6cb0 }
.series1 { color: #d9730d }
.series2 { color: #2f855a }
path.threshold { stroke: #22262b; stroke-width: 1.5; stroke-dasharray: 5 3 }
.legend { gap: .1rem 1.1rem; color: #555c64; font-size: .85rem }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; background: currentColor }
.legend i.threshold { width: 0; border-left: 2px dashed #22262b; background: none }
@media (max-width: 30rem) { body { padding: .6rem } svg { font-size: 16px } }
)";

std::string base64(std::string_view bytes) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view three = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i) bits = bits << 8 | (i < three.size() ? static_cast<unsigned char>(three[i]) : 0);
    for (size_t i = 0; i < 4; ++i) text += i <= three.size() ? kLetters[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string figure_of(const Picture& picture) {
  const std::string shown = picture.thumbnail.empty() ? R"(<div class="frame"></div>)"
                                                      : fmt::format(R"(<img alt="" src="data:image/jpeg;base64,{}">)",
                                                                    base64(picture.thumbnail));
  return fmt::format("<figure>{}<figcaption>{}</figcaption></figure>", shown, html_text(picture.caption));
}

/// Whether all cells under the header are numbers or empty, so that they read best aligned to the right.
bool holds_numbers(const std::vector<std::vector<std::string>>& rows, size_t column) {
  return std::all_of(rows.begin() + 1, rows.end(), [column](const std::vector<std::string>& row) {
    return column >= row.size() || row[column].find_first_not_of("0123456789.,+-e% ") == std::string::npos;
  });
}

}  // namespace

std::string make_thumbnail(Bytes encoded_image) {
  try {
    return make_thumbnail(decode_image(encoded_image));
  } catch (const InputError&) {
    return {};
  }
}

std::string make_thumbnail(const Image& image) {
  if (image.pixels.empty()) return {};
  const int longer = std::max(image.width, image.height);
  if (longer <= kThumbnailSide) return encode_jpeg(image, kThumbnailQuality);
  const auto shrunk = [longer](int side) {
    return std::max(1, static_cast<int>(std::lround(static_cast<double>(side) * kThumbnailSide / longer)));
  };
  Image small;
  resize(image, {0, 0, image.width, image.height}, shrunk(image.width), shrunk(image.height), small);
  return encode_jpeg(small, kThumbnailQuality);
}

Page::Page(std::string_view title) : title_(html_text(title)) {}

void Page::heading(std::string_view text) {
  headings_.push_back(html_text(text));
  body_ += fmt::format("<h2 id=\"section{}\">{}</h2>\n", headings_.size(), headings_.back());
}

void Page::paragraph(std::string_view text) { body_ += fmt::format("<p>{}</p>\n", html_text(text)); }

void Page::warning(std::string_view text) { body_ += fmt::format("<p class=\"warning\">{}</p>\n", html_text(text)); }

void Page::table(const std::vector<std::vector<std::string>>& rows) {
  if (rows.empty()) return;
  std::vector<bool> is_number;  // [columns]
  body_ += "<div class=\"table\"><table>\n";
  for (const std::vector<std::string>& row : rows) {
    body_ += "<tr>";
    for (size_t column = 0; column < row.size(); ++column) {
      if (column == is_number.size()) is_number.push_back(holds_numbers(rows, column));
      body_ += fmt::format("<{0}{1}>{2}</{0}>", &row == rows.data() ? "th" : "td",
                           is_number[column] ? " class=\"number\"" : "", html_text(row[column]));
    }
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

void Page::histogram(const Histogram& histogram) { body_ += histogram_svg(histogram); }

void Page::add(const PictureCase& pictures) {
  body_ += fmt::format(R"(<div class="case"><p>{}</p><div class="groups">)", html_text(pictures.text));
  for (const PictureGroup& group : pictures.groups) {
    body_ += fmt::format("<div class=\"group{}\">", group.stands_out ? " stands-out" : "");
    if (!group.heading.empty()) body_ += fmt::format("<h3>{}</h3>", html_text(group.heading));
    body_ += "<div class=\"pictures\">";
    for (const Picture& picture : group.pictures) body_ += figure_of(picture);
    body_ += "</div>";
    for (const std::string& line : group.lines) body_ += fmt::format("<p>{}</p>", html_text(line));
    body_ += "</div>";
  }
  body_ += "</div></div>\n";
}

std::string Page::html() const {
  // A table may come before the headings that it names, so its links are made last. No text can hold a "<" or ">",
  // so each "</td>" ends a cell, which starts after the ">" before it.
  std::string body;
  size_t copied = 0;
  for (size_t end = body_.find("</td>"); end != std::string::npos; end = body_.find("</td>", end + 1)) {
    const size_t start = body_.rfind('>', end) + 1;
    const auto heading = std::ranges::find(headings_, std::string_view(body_).substr(start, end - start));
    if (heading == headings_.end()) continue;
    body.append(body_, copied, start - copied);
    body += fmt::format("<a href=\"#section{}\">{}</a>", heading - headings_.begin() + 1, *heading);
    copied = end;
  }
  body.append(body_, copied);
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{0}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1}</title>
<style>{2}</style>
</head>
<body>
<h1>{1}</h1>
{3}</body>
</html>
)",
                     kPolicy, title_, kStyle, body);
}

}  // namespace throng
