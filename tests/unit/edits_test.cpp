// Edits are applied to names alone, so these tests need no image.
#include <map>
#include <optional>

#include "data/pack/selection.hpp"
#include "formats/tables/csv_writer.hpp"
#include "support/fixture.hpp"

namespace throng::pack {
namespace {

using test::fails_with;
/// Each image's name and class, in the order of the source.
using Set = std::vector<std::pair<std::string, std::string>>;

/// A Selector on sets that stand for sources, all of one kind.
class Trial {
 public:
  Trial(std::vector<Set> sets, Options options, SourceKind kind = SourceKind::kPacked)
      : sets_(std::move(sets)), options_(std::move(options)) {
    for (const Set& set : sets_) {
      sources_.push_back({.kind = kind, .argument = static_cast<int>(sources_.size()), .size = std::ssize(set)});
      options_.sources.emplace_back("set");
    }
    selector_.emplace(options_, sources_, test::world());
  }

  /// What one pass leaves of the sets. The image at the place `bad` among them all is skipped.
  Set left(int64_t bad = -1, bool is_whole = true) {
    const ClassNaming naming(options_, sources_);
    ManifestBuilder builder;
    for (int64_t source = 0, place = 0; source < std::ssize(sets_); ++source) {
      std::map<std::string, int64_t> labels;
      for (int64_t row = 0; row < std::ssize(sets_[source]); ++row) {
        const auto& [name, class_name] = sets_[source][row];
        const int64_t label = labels.try_emplace(class_name, labels.size()).first->second;
        if (place++ == bad) continue;
        RawSample sample{.label = class_name};
        if (sources_[source].kind == SourceKind::kPacked) sample.stored = StoredPlace{row, label};
        builder.add({source, 0, row}, naming.key_of(source, sample), name, sample.stored ? row : kNoStoredRow);
      }
    }
    const Manifest manifest = builder.take();
    const Selection selection =
        selector_->select([&](const auto& visit) { visit(0, manifest); }, bad < 0 ? 0 : 1, is_whole);
    Set kept;
    for (int64_t i = 0; const Assignment& image : selection.assignments[0]) {
      if (image.is_kept()) kept.emplace_back(manifest.names[i], selection.class_names[image.output].name(image.label));
      ++i;
    }
    return kept;
  }

 private:
  std::vector<Set> sets_;
  Options options_;
  std::vector<Source> sources_;
  std::optional<Selector> selector_;
};

std::string file_with(const std::string& bytes) {
  const Path file = test::scratch_folder() / "edits.csv";
  write_file(file, bytes);
  return file;
}

/// What is left of `set`, as a packed source, after the edits in a file with these `bytes`.
Set edited(const Set& set, const std::string& bytes, bool new_classes = false) {
  return Trial({set}, {.edits = {file_with(bytes)}, .new_classes = new_classes}).left();
}

template <class... Parts>
void expect_refusal(const Set& set, const std::string& bytes, const Parts&... parts) {
  EXPECT_THAT([&] { edited(set, bytes); }, fails_with<AgreedError>(parts...)) << bytes;
}

Set letters() { return {{"1.jpg", "a"}, {"2.jpg", "b"}, {"3.jpg", "c"}, {"4.jpg", "d"}}; }

/// The classes of letters() after `rows`, end to end.
std::string classes_after(const std::string& rows, bool new_classes = false) {
  std::string classes;
  for (const auto& [name, class_name] : edited(letters(), "image,class,other,action\n" + rows, new_classes)) {
    classes += class_name;
  }
  return classes;
}

TEST(Edits, MergesChainBranchAndFormCycles) {
  EXPECT_EQ(classes_after(""), "abcd");
  EXPECT_EQ(classes_after(",b,c,merge\n,a,b,merge\n"), "cccd");
  EXPECT_EQ(classes_after(",a,d,merge\n,a,c,merge\n"), "cbcc");
  EXPECT_EQ(classes_after(",a,c,merge\n,c,b,merge\n,b,c,merge\n,d,d,merge\n"), "bbbd");
  EXPECT_EQ(classes_after("4.jpg,d,a,relabel\n,a,b,merge\n"), "bbcb");
}

TEST(Edits, ADropWins) {
  EXPECT_EQ(classes_after("1.jpg,a,b,relabel\n1.jpg,a,,drop\n1.jpg,a,,keep\n"), "bcd");
  EXPECT_EQ(classes_after("1.jpg,a,b,relabel\n,a,,drop\n"), "bcd");
  EXPECT_EQ(classes_after(",b,c,merge\n,b,,drop\n"), "acd");
  EXPECT_EQ(classes_after(",a,b,merge\n3.jpg,c,b,relabel\n,b,,drop\n"), "d");
  EXPECT_EQ(classes_after(",a,b,merge\n,a,c,merge\n,d,c,merge\n,c,,drop\n"), "b");
  EXPECT_EQ(classes_after(",d,a,merge\n,a,d,merge\n,a,b,merge\n,a,c,merge\n,c,,drop\n"), "b");
}

TEST(Edits, AnImagesRowMergesNoClass) {
  expect_refusal(letters(), "image,class,other,action\n1.jpg,a,b,merge\n", "line 2", "Write relabel");
}

TEST(Edits, TwoRelabelsOfOneImageMustAgree) {
  const std::string rows = "1.jpg,a,b,relabel\n1.jpg,,c,relabel\n";
  EXPECT_EQ(classes_after(rows + ",b,c,merge\n"), "cccd");
  expect_refusal(letters(), "image,class,other,action\n" + rows, "line 3: the image \"1.jpg\"", "edits.csv, line 2");
}

TEST(Edits, ANewClassNeedsTheOption) {
  EXPECT_EQ(classes_after("1.jpg,a,x,relabel\n,c,y,merge\n", true), "xbyd");
  expect_refusal(letters(), "image,other,action\n1.jpg,bb,relabel\n", "no class \"bb\"", "is \"b\"", "--new-classes");
}

TEST(Edits, ReadsAFileAsSpreadsheetsSaveIt) {
  const Set set{{"Zoë/1.jpg", "Zoë"}, {"b;c.jpg", "007"}, {"3.jpg", "007"}};
  const Set expected{{"Zoë/1.jpg", "007"}, {"3.jpg", "007"}};
  const std::string cp1252 = "image\tother\taction\r\nZo\xEB/1.jpg\t'007\trelabel\r\nb;c.jpg\t\tdrop\r\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : cp1252) utf16.append(1, letter).append(1, '\0');
  const std::string semicolons =
      "\uFEFFsep=;\r\n;;;\r\nScore;Image;Other;ACTION\r\n0,5;Zoë/1.jpg;007;Relabel\r\n;;;\r\n1;\"b;c.jpg\";;DROP\r\n";
  const std::string typed =
      "My edits\n\naction, note, image, other\n# a comment\nrelabel, \"a,\nb\", Zoe\u0308\\1.jpg, 7\ndrop,,b;c.jpg";
  const std::string joined = "image,action\nb;c.jpg,drop\nother,image,action\n\"'007\",\"Zoë/1.jpg\",\"relabel\"\n";
  for (const std::string& bytes : {cp1252, utf16, semicolons, typed, joined}) {
    EXPECT_EQ(edited(set, bytes), expected) << bytes;
  }
}

TEST(Edits, NamesThatDifferOnlyInWhatSpreadsheetsChangeStayApart) {
  const std::vector<std::string> names{"7",   "007",  "'007", "'a'", "a",       " a",  "a ", "=1+1",
                                       "1e5", "a\"b", "a\nb", "é",   "e\u0301", "1,5", "#x", "3-4"};
  Set set;
  for (const std::string& name : names) set.emplace_back(name, name);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& target = names[(i + 1) % names.size()];
    Set expected = set;
    expected[i].second = target;
    const std::string rows = csv_row({names[i], names[i], target, "relabel"}) + csv_row({"007", "007", "", "keep"});
    EXPECT_EQ(edited(set, "image,class,other,action\n" + rows), expected) << rows;
  }
}

TEST(Edits, ANumberThatMayHaveLostItsZerosIsRefusedIfTwoNamesFit) {
  const Set set{{"7", "7"}, {"007", "007"}, {"x", "123456789012345"}};
  expect_refusal(set, "class,action\n7,drop\n", R"("7" may be the class "7" or "007")", "leading zeros");
  expect_refusal(set, "image,action\n7,drop\n", "line 2", "leading zeros");
  expect_refusal(set, "class,action\n1.23457E+14,drop\n", "for a number");
  EXPECT_EQ(edited(set, "class,action\n'7,drop\n"), Set({set[1], set[2]}));
}

TEST(Edits, ImagesOfOneNameAreToldApartByClassAndRow) {
  const Set set{{"1.jpg", "a"}, {"1.jpg", "b"}, {"1.jpg", "b"}};
  EXPECT_EQ(edited(set, "image,class,action\n1.jpg,a,drop\n"), Set({set[1], set[2]}));
  EXPECT_EQ(edited(set, "image,class,other,action,row\n1.jpg,b,a,relabel,1\n"), Set({set[0], set[0], set[2]}));
  expect_refusal(set, "image,class,action\n1.jpg,b,drop\n", "several images are called \"1.jpg\"");
  expect_refusal(set, "image,class,action,row\n1.jpg,a,drop,2\n", "does not have the source row");
}

TEST(Edits, AStoredRowMustMatchAmongSeveralSourcesToo) {
  const std::vector<Set> sets{{{"9.jpg", "z"}}, {{"1.jpg", "a"}, {"2.jpg", "a"}}};
  const auto left = [&](const std::string& row, SourceKind kind) {
    return Trial(sets, {.edits = {file_with("image,action,row\n1.jpg,drop," + row)}}, kind).left();
  };
  const Set expected{sets[0][0], sets[1][1]};
  EXPECT_EQ(left("0", SourceKind::kPacked), expected);
  EXPECT_THAT([&] { left("1", SourceKind::kPacked); }, fails_with<AgreedError>("does not have the source row"));
  EXPECT_EQ(left("5", SourceKind::kFolder), expected);
}

/// What is left when the names have been checked, and the first image then turns out to be bad.
Set left_after_skip(const Set& set, const Options& options, SourceKind kind = SourceKind::kPacked) {
  Trial trial({set}, options, kind);
  trial.left();
  return trial.left(0);
}

TEST(Edits, ARowWhoseImageOrClassWasSkippedFallsOnNoOther) {
  const Set set{{"007", "007"}, {"7", "7"}, {"x", "x"}};
  for (const std::string bytes : {"class,action\n'007,drop\n", "image,action\n'007,drop\n"}) {
    EXPECT_EQ(left_after_skip(set, {.edits = {file_with(bytes)}}), Set({set[1], set[2]})) << bytes;
  }
  EXPECT_EQ(left_after_skip(set, {.keep_classes = file_with("'007\nx\n")}), Set({set[2]}));

  const Set twins{{"1.jpg", "a"}, {"1.jpg", "a"}, {"2.jpg", "a"}};
  EXPECT_EQ(left_after_skip(twins, {.edits = {file_with("image,action,row\n1.jpg,drop,0\n")}}),
            Set({twins[1], twins[2]}));
  const auto raw_left = [&](const std::string& row) {
    return left_after_skip(twins, {.edits = {file_with("image,action,row\n" + row)}}, SourceKind::kFolder);
  };
  EXPECT_EQ(raw_left("2.jpg,drop,2"), Set({twins[1]})) << "its row has shifted, and it is still the only one";
  EXPECT_THAT([&] { raw_left("1.jpg,drop,1"); }, fails_with<AgreedError>("several images"));
}

TEST(Edits, ANameThatLooksLikeAnotherSourcesIsRefused) {
  const std::vector<Set> sets{{{"1.jpg", "1:0"}, {"2.jpg", "2:0"}}, {{"3.jpg", "0"}}};
  const auto without = [&](const std::string& cell) {
    return Trial(sets, {.classes = {.apart = true}, .edits = {file_with("action,class\ndrop," + cell)}}).left();
  };
  EXPECT_THAT([&] { without("'2:0"); },
              fails_with<AgreedError>(R"("0" of source 2, or "2:0" of source 1)", "'0 for the first or '1:2:0 for"));
  EXPECT_EQ(without("'0"), Set({{"1.jpg", "1:1:0"}, {"2.jpg", "1:2:0"}}));
  EXPECT_EQ(without("'1:2:0"), Set({{"1.jpg", "1:1:0"}, {"3.jpg", "2:0"}}));
}

TEST(Edits, TheStartOfTheSourcesIsNotCut) {
  const Options cuts{.classes = {.min_images = 2, .max_classes = 1, .holdout = 0.5}};
  EXPECT_EQ(Trial({letters()}, cuts).left(-1, /*is_whole=*/false), letters());
  EXPECT_THAT([&] { Trial({letters()}, cuts).left(); }, fails_with<AgreedError>("--min-images 2 drops every class"));
}

TEST(Edits, InOtherTablesAQuoteAfterASpaceJoinsNoRows) {
  TableReader table(file_with("a.jpg, ann, \"\nb.jpg, ann, \"\n"), "the list");
  for (const std::string name : {"a.jpg", "b.jpg"}) {
    ASSERT_TRUE(table.next());
    EXPECT_EQ(table.fields(), std::vector<std::string>({name, "ann", "\""}));
  }
}

TEST(Edits, RefusesARowThatMayNotMeanWhatItSays) {
  expect_refusal(letters(), "1.jpg,drop\n", "no header");
  expect_refusal(letters(), "image,action\n1.jpg,delete\n", "line 2: \"delete\" is no action");
  expect_refusal(letters(), "image,action\n1.jpg,\n", "has no action");
  expect_refusal(letters(), "image,action\n1.jpg,relabel\n", "column other");
  expect_refusal(letters(), "image,class,action\n1.jpg,b,drop\n", "is not of the class");
  expect_refusal(letters(), "file,class,action\n1.jpg,a,drop\n", "the whole class would go");
  expect_refusal(letters(), "kind,class,action\noutlier,a,drop\n", "names no image");
  expect_refusal(letters(), "class,action\na,drop\nb,drop\nc,drop\nd,drop\n", "no image is left");
}

}  // namespace
}  // namespace throng::pack
