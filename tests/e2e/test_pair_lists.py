"""The layouts of the public pair lists. Matches show one picture and mismatches two, so the right accuracy is 1."""

import pytest
from harness import ROOT, refused, run, throng
from pictures import picture, write_files

VERIFY = ["verify", "--model", ROOT / "tests/fixtures/version-1/run"]
PEOPLE = 20
MATCHES = [(who, who) for who in range(PEOPLE)]
MISMATCHES = [(who, (who + 1) % PEOPLE) for who in range(PEOPLE)]


def image(who, shot):
    return f"p{who}/p{who}_{shot:04}.jpg"


def rows(spell):
    pairs = MATCHES + MISMATCHES
    return "".join(spell(image(a, 1), image(b, 2), a == b, number) + "\n" for number, (a, b) in enumerate(pairs))


LISTS = {
    "lfw": "10\t2\n" + "".join(f"p{a}\t1\t2\np{a}\t1\tp{b}\t2\n" for a, b in MISMATCHES),
    "calfw": rows(lambda a, b, same, n: f"{a} {same * (1 + n // 2)}\r\n{b} {same * (1 + n // 2)}\r"),
    "cplfw": rows(lambda a, b, same, n: f"{a} {same:d}\n{b} {same:d}"),
    "flag_first": rows(lambda a, b, same, n: f"{same:d} {a} {b}"),
    "pandas": ",file_x,file_y,same\n" + rows(lambda a, b, same, n: f"{n},{a},{b},{same}"),
    "unnamed": "0,1,2\n" + rows(lambda a, b, same, n: f"{a},{b},{same:d}"),
    "wide": "fold,a,b,same,seen\n" + rows(lambda a, b, same, n: f"0,{a},{b},{same:d},1"),
    "words": "file_x,file_y,Decision\n" + rows(lambda a, b, same, n: f"{a},{b},{'Yes' if same else 'No'}"),
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    files = {image(who, shot): picture(who) for who in range(PEOPLE) for shot in (1, 2)}
    return write_files(tmp_path_factory.mktemp("cfp") / "Data/Images", files)


def listed(folder, images, text):
    (folder / "pairs.txt").write_text(text)
    return [*VERIFY, "--pairs", folder / "pairs.txt", "--images", images]


def assert_perfect(result):
    assert (result["pairs"], result["auc"]) == (2 * PEOPLE, 1)
    assert result["accuracy"] >= 0.95


def test_every_layout_gives_the_same_pairs(images, tmp_path):
    write_files(tmp_path, {f"{name}.txt": text.encode() for name, text in LISTS.items()})
    sets = throng(*VERIFY, "--pairs", *tmp_path.iterdir(), "--images", images)["sets"]
    assert set(sets) == set(LISTS)
    for result in sets.values():
        assert_perfect(result)


def test_rfws_people_are_known_by_their_ids(tmp_path):
    files = {f"m.0{who}/m.0{who}_{shot:04}.jpg": picture(who) for who in range(PEOPLE) for shot in (1, 2)}
    text = "".join(f"m.0{a}\t1\t2\nm.0{a}\t1\tm.0{b}\t2\n" for a, b in MISMATCHES)
    assert_perfect(throng(*listed(tmp_path, write_files(tmp_path / "Asian", files), text)))


def test_cfps_folds_find_their_own_images(images):
    files = {
        f"Pair_list_{kind}.txt": "".join(f"{who + 1} ../Data/Images/{image(who, shot)}\n" for who in range(PEOPLE))
        for kind, shot in (("F", 1), ("P", 2))
    }
    for fold in range(10):
        for name, pairs in ("same", MATCHES), ("diff", MISMATCHES):
            files[f"Split/FP/{fold + 1:02}/{name}.txt"] = "".join(f"{a + 1},{b + 1}\n" for a, b in pairs[fold::10])
    protocol = write_files(images.parents[1] / "Protocol", {name: text.encode() for name, text in files.items()})
    assert_perfect(throng(*VERIFY, "--pairs", protocol / "Split/FP", ranks=2))
    assert "Protocol/Split/FP" in refused(*VERIFY, "--pairs", protocol / "Split/FP/01/same.txt", "--images", images)


def test_a_flag_that_marks_mismatches_has_to_be_stated(images, tmp_path):
    args = listed(tmp_path, images, rows(lambda a, b, same, n: f"{a} {b} {not same:d}"))
    assert "--columns first,second,different" in refused(*args)
    assert_perfect(throng(*args, "--columns", "first,second,different"))


def test_a_header_or_the_scores_show_an_inverted_flag_too(tmp_path):
    flat = write_files(tmp_path / "flat", {image(who, 1).split("/")[1]: picture(who) for who in range(PEOPLE)})
    text = "".join(f"p{a}_0001.jpg,p{b}_0001.jpg,{a != b:d}\n" for a, b in MATCHES + MISMATCHES)
    assert "AUC far below chance" in run(*listed(tmp_path, flat, text)).stderr
    args = listed(tmp_path, flat, "left,right,different\n" + text)
    assert "seems by its name to mark mismatches" in refused(*args)
    assert_perfect(throng(*args, "--columns", "first,second,different"))


def test_a_lost_line_does_not_shift_the_pairs(images, tmp_path):
    assert "restore the one that is missing" in refused(*listed(tmp_path, images, LISTS["cplfw"].split("\n", 1)[1]))


def test_a_list_of_one_kind_is_warned_of(images, tmp_path):
    said = run(*listed(tmp_path, images, rows(lambda a, b, same, n: f"{a} {b} 1"))).stderr
    assert "warning: all of the pairs" in said
