// The text file of `embed --side text`, which has a caption on each line.
#pragma once

#include "eval/embed/text_lines.hpp"

namespace throng {

/// Refuses a folder, and a table or a list of images, whose lines would pass for captions. Logs how many blank lines it
/// leaves out. Collective.
TextLines read_caption_file(const Path& path, const Communicator& ranks);

}  // namespace throng
