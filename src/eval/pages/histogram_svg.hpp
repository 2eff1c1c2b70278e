// Draws a Histogram for a Page.
#pragma once

#include <string>

#include "eval/pages/page.hpp"

namespace throng {

/// An <svg> element with axes, and a legend under it. The page's style sheet gives its classes their colours.
std::string histogram_svg(const Histogram& histogram);

}  // namespace throng
