// A web page of pictures and figures in one file, with no script and nothing to fetch. All text that it is given stays
// text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/images/image.hpp"

namespace throng {

/// A JPEG of a few KiB for a Picture. Empty if the image cannot be decoded. Safe on any thread.
std::string make_thumbnail(Bytes encoded_image);
std::string make_thumbnail(const Image& image);

struct Picture {
  std::string thumbnail;  ///< without one, an empty frame is shown
  std::string caption;    ///< it may have several lines
};

struct PictureGroup {
  std::string heading;
  std::vector<Picture> pictures;
  bool stands_out = false;         ///< it is what the case is about
  std::vector<std::string> lines;  ///< of text, after the pictures
};

/// A line of text over groups of pictures side by side.
struct PictureCase {
  std::string text;
  std::vector<PictureGroup> groups;
};

/// Counts in equal bins from `low` to `high`, drawn on a logarithmic scale.
struct Histogram {
  struct Series {
    std::string name;
    std::vector<double> counts;
  };
  std::string axis;  ///< what the scores are
  double low = -1;
  double high = 1;
  std::vector<Series> series;  ///< at most three, with equally many bins
  double threshold = 0;        ///< marked with a line, if it is finite
};

class Page {
 public:
  explicit Page(std::string_view title);

  /// A table's cell with the same text links to it.
  void heading(std::string_view text);
  void paragraph(std::string_view text);
  void warning(std::string_view text);
  /// The first row is the header.
  void table(const std::vector<std::vector<std::string>>& rows);
  void histogram(const Histogram& histogram);
  void add(const PictureCase& pictures);

  std::string html() const;

 private:
  std::string title_;
  std::string body_;
  std::vector<std::string> headings_;
};

}  // namespace throng
