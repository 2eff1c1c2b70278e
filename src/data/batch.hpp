// Some samples, as the loader hands them to a tower and an objective.
#pragma once

#include <map>
#include <string>

#include "core/buffer.hpp"
#include "core/framing.hpp"

namespace throng {

// The fields that a packed data set has.
constexpr const char* kPixels = "pixels";  ///< [samples, size x size x 3] uint8: RGB, pixel by pixel and row by row
constexpr const char* kLabel = "label";    ///< [samples] int64: the class

// Those that a tokenizer makes of its captions.
constexpr const char* kTokens = "tokens";           ///< [samples, context] int64, as Tokenizer::encode() fills a row
constexpr const char* kTokenCount = "token count";  ///< [samples] int64, always on the host: the ids before the padding

/// One more field of pixels in a training batch. It shows what kPixels shows, with the same crop and augmentation, but
/// is made from the decoded picture at a size of its own.
struct View {
  std::string field;
  ImageSize size;
  Filter filter = Filter::kLinear;
};

/// Every Buffer has a row for each sample. A batch does not own its memory; a reader's lies in staging memory on the
/// host.
struct Batch {
  std::map<std::string, Buffer> fields;
  Buffer ids;  ///< [samples] int64 on the host: each sample's place in the data set's source; may be left out

  const Buffer& operator[](const std::string& field) const { return fields.at(field); }
  int64_t size() const { return fields.empty() ? 0 : fields.begin()->second.rows; }

  Batch slice(Range samples) const {
    Batch part{.ids = ids.rows > 0 ? ids.slice(samples) : ids};
    for (const auto& [name, values] : fields) part.fields[name] = values.slice(samples);
    return part;
  }
};

}  // namespace throng
