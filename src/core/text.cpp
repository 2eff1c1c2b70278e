#include "core/text.hpp"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

/// ICU counts in 32 bits.
icu::StringPiece piece_of(std::string_view text) {
  if (std::ssize(text) > kGiB) throw InputError("a text is longer than the limit of 1 GiB. Check the file's path.");
  return {text.data(), static_cast<int32_t>(text.size())};
}

/// What an ICU function writes to its sink. Those that are used here pass bytes that are not UTF-8 through unchanged.
template <class Write>
std::string written_by(const Write& write) {
  std::string text;
  icu::StringByteSink<std::string> sink(&text);
  UErrorCode status = U_ZERO_ERROR;
  write(sink, status);
  if (U_FAILURE(status)) throw Error("ICU failed with {}. Check its installation.", u_errorName(status));
  return text;
}

std::string normalised(std::string_view text, const icu::Normalizer2* (*form)(UErrorCode&)) {
  return written_by([&](icu::ByteSink& sink, UErrorCode& status) {
    if (const auto* normaliser = form(status)) normaliser->normalizeUTF8(0, piece_of(text), sink, nullptr, status);
  });
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return text.substr(std::min(first, text.size()), text.find_last_not_of(kSpace) + 1 - first);
}

std::string lower_case(std::string_view text) {
  return written_by([&](icu::ByteSink& sink, UErrorCode& status) {
    icu::CaseMap::utf8ToLower(/*locale=*/"", 0, piece_of(text), sink, nullptr, status);
  });
}

std::string composed(std::string_view text) { return normalised(text, icu::Normalizer2::getNFCInstance); }

std::string decomposed(std::string_view text) { return normalised(text, icu::Normalizer2::getNFDInstance); }

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if ((code < 0x20 && letter != '\n' && letter != '\t') || code == 0x7F) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += letter;
    }
  }
  return shown;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = lower_case(word);
  return std::ranges::min(candidates, {},
                          [&](const std::string& one) { return edit_distance(lower, lower_case(one)); });
}

std::string_view detect_encoding(std::string_view bytes, std::string_view code_page) {
  // The detector reads only about 15 MB a second, and plain ASCII does not need it.
  if (std::ranges::all_of(bytes, [](unsigned char byte) { return byte > 0 && byte < 0x80; })) return "UTF-8";
  // It needs two characters to see UTF-16, and a label may be one digit.
  if (bytes.size() == 2) return detect_encoding(fmt::format("{0}{0}", bytes), code_page);

  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  const icu::StringPiece input = piece_of(bytes);
  ucsdet_setText(detector.getAlias(), input.data(), input.size(), &status);
  int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  // Its guesses at code pages rest on the letter frequencies of prose, and are often wrong for a list of names.
  // UTF-8 with a fault, and 8-bit text with a stray zero byte, stay below this confidence.
  constexpr int kLeastConfidence = 30;
  for (int32_t i = 0; i < count && ucsdet_getConfidence(matches[i], &status) >= kLeastConfidence; ++i) {
    const std::string_view name = ucsdet_getName(matches[i], &status);
    if (name == "UTF-8" || is_utf16(name)) return name;
  }
  return code_page;
}

std::string to_utf8(std::string_view bytes, std::string_view encoding) {
  return written_by([&](icu::ByteSink& sink, UErrorCode& status) {
    const icu::LocalUConverterPointer converter(ucnv_open(std::string(encoding).c_str(), &status));
    ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
    const icu::StringPiece input = piece_of(bytes);
    UErrorCode fault = status;
    icu::UnicodeString text(input.data(), input.size(), converter.getAlias(), fault);
    if (U_FAILURE(fault)) return sink.Append(input.data(), input.size());
    // ICU has IBM's table, with a Greek mu where Windows has the micro sign.
    if (encoding == kDosCodePage) text.findAndReplace(u"\u03BC", u"\u00B5");
    text.toUTF8(sink);
  });
}

std::string decode_text(std::string_view bytes, std::string_view encoding) {
  std::string text = to_utf8(bytes, encoding.empty() ? detect_encoding(bytes) : encoding);
  size_t kept = 0;
  for (size_t i = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < text.size(); ++i) {
    if (text[i] == '\r' && i + 1 < text.size() && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

}  // namespace throng
