// Works out how a table of image paths and captions is laid out, from its leading rows and the user's options.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/pack/sources/listed_images.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

struct CaptionTable {
  char separator = '\t';
  std::string encoding;             ///< that the fields are converted from, or empty
  int64_t first_line = 1;           ///< after any title and header
  std::vector<std::string> header;  ///< empty if there is none
  size_t count = 0;                 ///< of the columns
  size_t path = 0;                  ///< this and the next two are column numbers from 0
  size_t caption = 0;
  std::optional<size_t> label;
  bool has_numbered_labels = false;
  ListedImages images{{}};
  std::string reading;  ///< all this as a part of a sentence
};

/// Throws an InputError that names the option to give, if no layout fits or several do.
CaptionTable find_caption_table(const Path& path, const ListOptions& lists, const CaptionOptions& options);

/// Whether a table says where the labels are: by --label-column, or by a "label" in --columns.
bool names_label_column(const ListOptions& lists);

}  // namespace throng::pack
