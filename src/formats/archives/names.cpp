#include "formats/archives/names.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/text.hpp"

namespace throng {
namespace {

struct Accent {
  char16_t mark;
  std::u16string_view letters;  ///< pairs: without the mark, and with it
};

/// Unicode's canonical compositions for Latin, Greek, Cyrillic and kana. All of Unicode's would take ICU.
constexpr auto kAccents = std::to_array<Accent>({
    {u'\u0300',
     u"AÀEÈIÌOÒUÙaàeèiìoòuùÜǛüǜNǸnǹЕЀИЍеѐиѝÂẦâầĂẰăằÊỀêề"
     u"ÔỒôồƠỜơờƯỪưừYỲyỳ"},
    {u'\u0301',
     u"AÁEÉIÍOÓUÚYÝaáeéiíoóuúyýCĆcćLĹlĺNŃnńRŔrŕSŚsśZŹzź"
     u"ÜǗüǘGǴgǵÅǺåǻÆǼæǽØǾøǿΑΆΕΈΗΉΙΊΟΌΥΎΩΏϊΐαάεέηήιίϋΰοό"
     u"υύωώГЃКЌгѓкќÂẤâấĂẮăắÊẾêếÔỐôốƠỚơớƯỨưứ"},
    {u'\u0302',
     u"AÂEÊIÎOÔUÛaâeêiîoôuûCĈcĉGĜgĝHĤhĥJĴjĵSŜsŝWŴwŵYŶyŷ"
     u"ẠẬạậẸỆẹệỌỘọộ"},
    {u'\u0303',
     u"AÃNÑOÕaãnñoõIĨiĩUŨuũÂẪâẫĂẴăẵEẼeẽÊỄêễÔỖôỗƠỠơỡƯỮưữ"
     u"YỸyỹ"},
    {u'\u0304',
     u"AĀaāEĒeēIĪiīOŌoōUŪuūÜǕüǖÄǞäǟȦǠȧǡÆǢæǣǪǬǫǭÖȪöȫÕȬõȭ"
     u"ȮȰȯȱYȲyȳ"},
    {u'\u0306', u"AĂaăEĔeĕGĞgğIĬiĭOŎoŏUŬuŭУЎИЙийуўẠẶạặ"},
    {u'\u0307', u"CĊcċEĖeėGĠgġIİZŻzżAȦaȧOȮoȯ"},
    {u'\u0308', u"AÄEËIÏOÖUÜaäeëiïoöuüyÿYŸΙΪΥΫιϊυϋЕЁІЇеёії"},
    {u'\u0309', u"AẢaảÂẨâẩĂẲăẳEẺeẻÊỂêểIỈiỉOỎoỏÔỔôổƠỞơởUỦuủƯỬưửYỶyỷ"},
    {u'\u030A', u"AÅaåUŮuů"},
    {u'\u030B', u"OŐoőUŰuű"},
    {u'\u030C',
     u"CČcčDĎdďEĚeěLĽlľNŇnňRŘrřSŠsšTŤtťZŽzžAǍaǎIǏiǐOǑoǒ"
     u"UǓuǔÜǙüǚGǦgǧKǨkǩƷǮʒǯjǰHȞhȟ"},
    {u'\u030F', u"AȀaȁEȄeȅIȈiȉOȌoȍRȐrȑUȔuȕ"},
    {u'\u0311', u"AȂaȃEȆeȇIȊiȋOȎoȏRȒrȓUȖuȗ"},
    {u'\u031B', u"OƠoơUƯuư"},
    {u'\u0323', u"AẠaạEẸeẹIỊiịOỌoọƠỢơợUỤuụƯỰưựYỴyỵ"},
    {u'\u0326', u"SȘsșTȚtț"},
    {u'\u0327', u"CÇcçGĢgģKĶkķLĻlļNŅnņRŖrŗSŞsşTŢtţEȨeȩ"},
    {u'\u0328', u"AĄaąEĘeęIĮiįUŲuųOǪoǫ"},
    {u'\u3099',
     u"かがきぎくぐけげこごさざしじすずせぜそぞただちぢつづてでとどはばひびふぶへべほぼうゔゝゞカガキギ"
     u"クグケゲコゴサザシジスズセゼソゾタダチヂツヅテデトドハバヒビフブヘベホボウヴワヷヰヸヱヹヲヺヽヾ"},
    {u'\u309A', u"はぱひぴふぷへぺほぽハパヒピフプヘペホポ"},
});

std::string utf8(char16_t code) {
  const auto tail = [code](int shift) { return static_cast<char>(0x80 | (code >> shift & 0x3F)); };
  if (code < 0x80) return {static_cast<char>(code)};
  if (code < 0x800) return {static_cast<char>(0xC0 | code >> 6), tail(0)};
  return {static_cast<char>(0xE0 | code >> 12), tail(6), tail(0)};
}

/// From a letter and its mark to the composed letter.
const std::map<std::string, std::string, std::less<>>& compositions() {
  static const auto kTable = [] {
    std::map<std::string, std::string, std::less<>> table;
    for (const auto& [mark, letters] : kAccents) {
      for (size_t i = 0; i < letters.size(); i += 2) table[utf8(letters[i]) + utf8(mark)] = utf8(letters[i + 1]);
    }
    return table;
  }();
  return kTable;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) { return (letter & 0x80) == 0; });
}

void append_composed(std::string& name, std::string_view part) {
  if (is_ascii(part)) {
    name += part;
    return;
  }
  for (const char byte : part) {
    name += byte;
    for (size_t length = 3; length <= std::min<size_t>(6, name.size()); ++length) {
      const auto found = compositions().find(std::string_view(name).substr(name.size() - length));
      if (found != compositions().end()) name.replace(name.size() - length, length, found->second);
    }
  }
}

}  // namespace

std::string normal_name(std::string_view name) {
  std::string normal;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of("/\\", begin), name.size());
    const std::string_view part = name.substr(begin, end - begin);
    if (part.empty() || part == ".") continue;
    if (!normal.empty()) normal += '/';
    append_composed(normal, part);
  }
  return normal;
}

std::string decomposed_name(std::string_view name) {
  std::string text(name);
  for (size_t before = 0; !is_ascii(text) && before != text.size();) {  // a letter may carry two marks
    before = text.size();
    for (const auto& [apart, composed] : compositions()) {
      for (size_t at = text.find(composed); at != std::string::npos; at = text.find(composed, at + apart.size())) {
        text.replace(at, composed.size(), apart);
      }
    }
  }
  return text;
}

bool is_clutter(std::string_view name) {
  static constexpr std::array kNames{"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"};
  for (; !name.empty(); name = folder_part(name)) {
    const std::string_view part = file_part(name);
    if ((part.starts_with('.') && part != "..") || std::ranges::count(kNames, lower_case(part)) > 0) return true;
  }
  return false;
}

std::string_view folder_part(std::string_view name) {
  const size_t slash = name.rfind('/');
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view file_part(std::string_view name) { return name.substr(name.rfind('/') + 1); }

}  // namespace throng
