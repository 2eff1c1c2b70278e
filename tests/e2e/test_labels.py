"""Where `pack` takes labels from, what it says of them, and the guesses that it refuses to make."""

import json
import math

import pytest
from harness import refused, run, throng
from pictures import contents, picture, write_files, write_tar

CLASSES = ["ana", "bo", "cy"]
SHOTS = [(CLASSES[number % 3], picture(number)) for number in range(12)]
EXPECTED = sorted(SHOTS)


def packed(folder, *args, **options):
    """The data set's contents, and what `pack` said."""
    done = run("pack", *args, "--out", folder / "packed", "--force", **options)
    return contents(folder / "packed"), done.stdout + done.stderr


def with_label_files(extension, spell, numbers=range(12)):
    files = {}
    for number in numbers:
        label, image = SHOTS[number]
        files[f"{number:04}.jpg"] = image
        files[f"{number:04}{extension}"] = spell(label).encode()
    return files


def test_a_pattern_finds_the_label_in_a_name_and_folders_of_splits_are_warned_of(tmp_path):
    names = [f"{('query', 'gallery')[number // 6]}/{label}_c{number}.jpg" for number, (label, _) in enumerate(SHOTS)]
    files = {name: image for name, (_, image) in zip(names, SHOTS, strict=True)}
    folder = write_files(tmp_path / "set", files)
    assert "warning: there are only 2 classes" in packed(tmp_path, folder)[1]

    (folder / "list.txt").write_text("\n".join(names))
    for source in folder, write_tar(tmp_path / "set.tar", files), folder / "list.txt":
        found, said = packed(tmp_path, source, "--label-from", "name:^([a-z]+)_")
        assert found == EXPECTED
        assert "warning" not in said
    assert "finds no label" in refused("pack", folder, "--label-from", r"name:^(\d+)_", "--out", tmp_path / "none")


@pytest.mark.parametrize(
    ("extension", "spell", "rule"),
    [
        (".cls", "{}\n".format, "cls"),
        (".json", lambda label: json.dumps({"nsfw": math.nan, "label": label}), "json:label"),
    ],
)
def test_label_files_beside_images_are_never_dropped(extension, spell, rule, tmp_path):
    for shard in range(2):
        files = with_label_files(extension, spell, range(6 * shard, 6 * shard + 6))
        write_files(tmp_path / "loose" / f"{shard:05}", files)
        write_tar(tmp_path / "tars" / f"{shard:05}.tar", files)
    assert f"--label-from {rule}" in refused("pack", tmp_path / "loose", "--out", tmp_path / "none")
    assert packed(tmp_path, tmp_path / "loose", "--label-from", rule)[0] == EXPECTED
    assert packed(tmp_path, tmp_path / "tars", ranks=2)[0] == EXPECTED
    by_folder = packed(tmp_path, tmp_path / "loose", "--label-from", "folder")[0]
    assert {label for label, _ in by_folder} == {"00000", "00001"}


def test_a_json_key_that_is_unclear_is_asked_for(tmp_path):
    files = with_label_files(".json", lambda label: json.dumps({"caption": "a face", "meta": {"who": label}}))
    shard = write_tar(tmp_path / "0.tar", files)
    assert "json:KEY with one of caption, meta" in refused("pack", shard, "--out", tmp_path / "none")
    assert packed(tmp_path, shard, "--label-from", "json:meta.who")[0] == EXPECTED


def test_labels_that_follow_all_images_of_a_shard(tmp_path):
    files = with_label_files(".cls", str)
    shard = write_tar(tmp_path / "0.tar", dict(sorted(files.items(), key=lambda file: file[0].endswith(".cls"))))
    assert "--label-from cls" in refused("pack", shard, "--out", tmp_path / "none")
    assert packed(tmp_path, shard, "--label-from", "cls")[0] == EXPECTED


def test_a_named_column_is_the_whole_label(tmp_path):
    write_files(tmp_path, {f"img/{number}.jpg": image for number, (_, image) in enumerate(SHOTS)})
    rows = "".join(f"img/{n}.jpg   {label} {('train', 'query')[n % 2]}\n" for n, (label, _) in enumerate(SHOTS))
    (tmp_path / "headed.txt").write_text(f"12\nimage_name item_id evaluation_status\n{rows}")
    (tmp_path / "bare.txt").write_text(rows)
    for source, *options in (
        ("headed.txt", "--label-column", "item_id"),
        ("bare.txt", "--label-column", 2),
        ("bare.txt", "--columns", "path,label,-"),
    ):
        found, said = packed(tmp_path, tmp_path / source, *options)
        assert found == EXPECTED
        assert "the columns are path,label,-" in said
    assert "unclear which is the label" in refused("pack", tmp_path / "bare.txt", "--out", tmp_path / "none")


def test_a_label_may_have_spaces_and_end_like_a_split(tmp_path):
    labels = ["freight train", "sea lion", "sea lion"]
    write_files(tmp_path, {f"{number}.jpg": picture(number) for number in range(3)})
    (tmp_path / "list.txt").write_text("".join(f"{number}.jpg {label}\n" for number, label in enumerate(labels)))
    assert [label for label, _ in packed(tmp_path, tmp_path / "list.txt")[0]] == labels


def test_a_list_of_ids_finds_its_images_under_the_root(tmp_path):
    root = write_files(tmp_path / "train", {f"{n % 2}/{n % 5}/f{n:03}.jpg": shot[1] for n, shot in enumerate(SHOTS)})
    (tmp_path / "ids.csv").write_text("id,landmark\n" + "".join(f"f{n:03},{shot[0]}\n" for n, shot in enumerate(SHOTS)))
    assert "--root" in refused("pack", tmp_path / "ids.csv", "--out", tmp_path / "none")
    assert packed(tmp_path, tmp_path / "ids.csv", "--root", root, ranks=2)[0] == EXPECTED
    write_files(root, {"other/f003.png": picture(99, "PNG")})
    assert "several files" in refused("pack", tmp_path / "ids.csv", "--root", root, "--out", tmp_path / "none")


def test_row_numbers_are_not_taken_for_ids(tmp_path):
    root = write_files(tmp_path / "train", {f"{11 - n}.jpg": image for n, (_, image) in enumerate(SHOTS)})
    (tmp_path / "ids.csv").write_text(
        ",id,label\n" + "".join(f"{n},{11 - n},{one[0]}\n" for n, one in enumerate(SHOTS))
    )
    args = [tmp_path / "ids.csv", "--root", root]
    assert "columns 1 and 2 both hold ids" in refused("pack", *args, "--dry-run")
    assert packed(tmp_path, *args, "--columns", "-,path,label")[0] == EXPECTED


def test_a_csv_with_paths_without_extensions_and_line_breaks_in_quotes(tmp_path):
    write_files(tmp_path, {f"img/{number}.jpg": image for number, (_, image) in enumerate(SHOTS)})
    note = "x" * 30000 + '\n\n""and"", more\n'  # so long that the file is read in two parts
    rows = "".join(f'img/{number},"{note}",{label}\n' for number, (label, _) in enumerate(SHOTS))
    (tmp_path / "list.csv").write_text(f"file,note,item\n{rows} \n\n")
    assert packed(tmp_path, tmp_path / "list.csv", "--label-column", "item", ranks=2)[0] == EXPECTED


def test_classes_in_splits_and_options_without_effect_are_warned_of(tmp_path):
    folder = write_files(
        tmp_path, {f"{split}/{one}/0.jpg": picture(0) for split in ("train", "val") for one in CLASSES}
    )
    said = run("pack", folder, "--dry-run", "--label-column", "who").stderr
    assert "one class in two splits counts as two" in said
    assert "--label-column is not used" in said


def test_the_spread_and_the_examples_are_true_and_a_dry_run_shows_the_same(tmp_path):
    sizes = {"ana": 1, "bo": 2, "cy": 2, "di": 3, "ed": 7}
    files = {f"{label}/{shot}.jpg": picture(shot) for label, size in sizes.items() for shot in range(size)}
    folder = write_files(tmp_path / "set", files)
    dry = throng("pack", folder, "--dry-run", "--out", tmp_path / "packed", ranks=2)
    assert list(tmp_path.iterdir()) == [folder]
    for result in dry, throng("pack", folder, "--out", tmp_path / "packed", ranks=3):
        assert (result["images"], result["classes"]) == (15, 5)
        assert result["images_per_class"] == {"least": 1, "median": 2, "most": 7}
        assert len({example["class"] for example in result["examples"]}) == 3
        for example in result["examples"]:
            assert example["name"] in files
            assert example["name"].startswith(example["class"] + "/")


@pytest.mark.parametrize(
    ("labels", "warning"),
    [(range(12), "12 of the 12 classes have one image"), ([*range(10)] * 2 + [0] * 20, "one class has 22 of the 40")],
)
def test_a_shape_that_no_training_set_has_is_warned_of(labels, warning, tmp_path):
    folder = write_files(tmp_path, {f"{label}/{number}.jpg": picture(0) for number, label in enumerate(labels)})
    assert f"warning: {warning}" in run("pack", folder, "--dry-run").stderr
