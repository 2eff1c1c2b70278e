// The --far of `verify` and `retrieve`.
#pragma once

#include <charconv>
#include <sstream>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {

/// Reads rates such as "1e-3", "0.001" and "0.1%", of which an argument may hold several between commas.
inline std::vector<double> parse_rates(const std::vector<std::string>& arguments) {
  std::vector<double> rates;
  for (const std::string& argument : arguments) {
    std::istringstream words(argument + ',');
    for (std::string word; std::getline(words, word, ',');) {
      const std::string_view text = trim(word);
      if (text.empty() && !rates.empty()) continue;  // as in "1e-3, 1e-2"
      double rate = 0;
      const std::string_view rest(std::from_chars(text.data(), text.data() + text.size(), rate).ptr,
                                  text.data() + text.size());
      if (trim(rest) == "%") rate /= 100;
      if (!(rate > 0 && rate < 1) || !(rest.empty() || trim(rest) == "%")) {
        throw InputError(
            "--far {}: a rate must be above 0 and below 1. For one in a thousand write 1e-3, 0.001 or 0.1%. Commas "
            "separate rates.",
            argument);
      }
      rates.push_back(rate);
    }
  }
  return rates;
}

}  // namespace throng
