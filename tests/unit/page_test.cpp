#include "eval/pages/page.hpp"

#include <cmath>

#include "eval/pages/html_text.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(Page, SpellsOutWhatWouldActOrNotShow) {
  EXPECT_EQ(html_text("<a b=\"c\" d='e'>&amp;"), "&lt;a b=&quot;c&quot; d=&#39;e&#39;&gt;&amp;amp;");
  EXPECT_EQ(html_text("Zoë 王 \U0001F600\nمی\u200Cرود"), "Zoë 王 \U0001F600\nمی\u200Cرود");
  EXPECT_EQ(html_text(std::string_view("a\0\x1b\r\x7f", 5)), R"(a\x00\x1b\x0d\x7f)");
  EXPECT_EQ(html_text("\u202Egpj\u202C\u2066\u2069\u200F\xc2\x85"), R"(\u202egpj\u202c\u2066\u2069\u200f\u0085)");
  // Latin-1, an overlong "<", a surrogate, a code beyond Unicode, and a character cut short by "<" and by the end.
  EXPECT_EQ(html_text("Zo\xeb \xc0\xbc \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82< \xe2\x82"),
            R"(Zo\xeb \xc0\xbc \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82&lt; \xe2\x82)");
}

TEST(Page, TextStaysTextWhereverItGoes) {
  const std::string text = "\"><script>{}";
  Page page(text);
  page.table({{text}, {text}});
  page.heading(text);
  page.paragraph(text);
  page.warning(text);
  page.histogram({.axis = text, .series = {{text, {1}}}});
  page.add({text, {{text, {{"", text}}}}});
  const std::string html = page.html();
  EXPECT_THAT(html, AllOf(Not(HasSubstr("<script")), HasSubstr("content=\"default-src 'none'; img-src data:;")));
  int shown = 0;
  for (size_t at = 0; (at = html.find("&quot;&gt;&lt;script&gt;{}", at)) != std::string::npos; ++at) ++shown;
  EXPECT_EQ(shown, 13) << "the title and the axis stand twice";
}

TEST(Page, ACellLinksToTheHeadingOfItsText) {
  Page page("");
  page.heading("Counts");
  page.table({{"Kind", "Found"}, {"Twins", "3"}, {"Twins too", "4"}});
  page.heading("Twins");
  EXPECT_THAT(page.html(), AllOf(HasSubstr(R"(<td><a href="#section2">Twins</a></td><td class="number">3</td>)"),
                                 HasSubstr("<td>Twins too</td>"), HasSubstr(R"(<h2 id="section2">Twins</h2>)")));
}

TEST(Page, PicturesAreDataInBase64) {
  Page page("");
  page.add({"", {{"", {{"\xff\xd8\xfe", ""}, {"abcd", ""}, {"abcde", ""}}}}});
  EXPECT_THAT(page.html(),
              AllOf(HasSubstr("\"data:image/jpeg;base64,/9j+\""), HasSubstr(",YWJjZA==\""), HasSubstr(",YWJjZGU=\"")));
}

TEST(Page, AHistogramsBarsAreLogarithmic) {
  Page page("");
  page.histogram({.axis = "cosine", .low = 0, .high = 1, .series = {{"all", {1, 100, 0, 10}}}, .threshold = 0.25});
  // The plot is 496 wide from 48. Its 174 of height, up from 186, are two and a half powers of ten.
  EXPECT_THAT(page.html(), AllOf(HasSubstr("M48.0 186V151.2H172.0V12.0H296.0V186ZM420.0 186V81.6H544.0V186Z"),
                                 HasSubstr(R"(class="threshold" d="M172.0 12V186")"), HasSubstr(">0.3</text>"),
                                 HasSubstr(">100</text>")));
  Page empty("");
  empty.histogram({.series = {{"none", {0, 0}}}, .threshold = std::nan("")});
  EXPECT_THAT(empty.html(), AllOf(Not(HasSubstr("class=\"threshold\"")), Not(HasSubstr("nan"))));
}

TEST(Page, AThumbnailKeepsItsShape) {
  for (const auto [width, height, small_width, small_height] :
       {std::array{400, 100, 112, 28}, {128, 256, 56, 112}, {20, 30, 20, 30}, {1000, 1, 112, 1}}) {
    Image image;
    image.reshape(width, height);
    std::ranges::fill(image.pixels, 200);
    const Image small = decode_image(as_bytes(make_thumbnail(as_bytes(encode_png(image)))));
    EXPECT_EQ(std::pair(small.width, small.height), std::pair(small_width, small_height));
    EXPECT_NEAR(small.pixels.back(), 200, 2);
  }
  EXPECT_EQ(make_thumbnail(as_bytes("\xff\xd8\xff no picture")), "");
}

}  // namespace
}  // namespace throng
