"""A table of landmarks is read rightly or refused. Each face has a red dot on each landmark."""

import shutil

import numpy as np
import pytest
from harness import refused, run
from pictures import encoded, pixels, samples, write_files
from PIL import Image, ImageDraw

TEMPLATE = np.array([[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]])
RANDOM = np.random.default_rng(1)
FACES = {
    f"p{number % 3}/{number}.png": (TEMPLATE + RANDOM.normal(0, 0.5, (5, 2))) * (1.2 + number / 10) + (30, 5 * number)
    for number in range(6)
}
POINTS = "x1,y1,x2,y2,x3,y3,x4,y4,x5,y5"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    files = {}
    for name, points in FACES.items():
        image = Image.new("RGB", (220, 220), "blue")
        for x, y in points:
            ImageDraw.Draw(image).ellipse((x - 6, y - 6, x + 6, y + 6), "red")
        files[name] = encoded(image, "PNG")
    return write_files(tmp_path_factory.mktemp("faces"), files)


def packing(images, folder, row):
    lines = (" ".join(map(str, row(name, points.round(1)))) for name, points in FACES.items())
    (folder / "marks.txt").write_text("\n".join(lines))
    return ["pack", images, "--landmarks", folder / "marks.txt", "--out", folder / "packed"]


def assert_aligned(folder):
    found = samples(folder / "packed")
    assert len(found) == len(FACES)
    x, y = TEMPLATE.round().astype(int).T
    for sample in found:
        np.testing.assert_array_equal(pixels(sample.image)[y, x], [[255, 0, 0]] * 5)


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (lambda name, points: (name, *points.ravel(), 0.99), f"name,{POINTS},-"),
        (lambda name, points: (name, 7, *points.ravel()), f"name,-,{POINTS}"),
        (lambda name, points: (3, name, 20, 10, 180, 200, *points.ravel(), 1), f"-,name,-,-,-,-,{POINTS},-"),
        (lambda name, points: (name, *points.T.ravel()), "name,x1,x2,x3,x4,x5,y1,y2,y3,y4,y5"),
        (lambda name, points: (name, *points.T[::-1].ravel()), "name,y1,y2,y3,y4,y5,x1,x2,x3,x4,x5"),
        (lambda name, points: (name, *points[[1, 0, 2, 4, 3]].ravel()), "name,x2,y2,x1,y1,x3,y3,x5,y5,x4,y4"),
    ],
)
def test_extra_columns_and_other_orders_are_read_and_printed(row, columns, images, tmp_path):
    assert f"has the columns {columns}." in run(*packing(images, tmp_path, row)).stderr
    assert_aligned(tmp_path)


def test_an_unusual_order_has_to_be_stated_and_rightly(images, tmp_path):
    args = packing(images, tmp_path, lambda name, points: (name, *points[[2, 0, 1, 3, 4]].ravel()))
    right = "name,x3,y3,x1,y1,x2,y2,x4,y4,x5,y5"
    assert right in refused(*args)
    assert "makes no faces" in refused(*args, "--landmark-columns", f"name,{POINTS}")
    run(*args, "--landmark-columns", right)
    assert_aligned(tmp_path)


@pytest.mark.parametrize(("scale", "complaint"), [(1 / 220, "not as fractions"), (4, "those of a larger picture")])
def test_landmarks_in_another_unit_are_refused(scale, complaint, images, tmp_path):
    assert complaint in refused(*packing(images, tmp_path, lambda name, points: (name, *(scale * points).ravel())))


def test_many_points_and_row_numbers_have_to_be_stated(images, tmp_path):
    many = packing(images, tmp_path, lambda name, points: (name, *np.tile(points.ravel(), 5)))
    assert "more points than five" in refused(*many)
    numbered = packing(images, tmp_path, lambda name, points: (5 - int(name[3]), name[3], *points.ravel()))
    assert f"name,-,{POINTS} or -,name,{POINTS}" in refused(*numbered)
    run(*numbered, "--landmark-columns", f"-,name,{POINTS}")
    assert_aligned(tmp_path)


def test_a_row_without_a_face_is_one_bad_sample(images, tmp_path):
    args = packing(images, tmp_path, lambda name, points: (name, *points.ravel() * (np.nan if "2.png" in name else 1)))
    run(*args, "--on-bad", "skip")
    assert [sample.name for sample in samples(tmp_path / "packed")] == sorted(set(FACES) - {"p2/2.png"})


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_row_that_serves_two_sources_is_warned_of(ranks, images, tmp_path):
    args = packing(images, tmp_path, lambda name, points: (name, *points.ravel()))
    assert "several images" not in run(*args, ranks=ranks).stderr
    args.insert(1, shutil.copytree(images, tmp_path / "others"))
    assert "fit the names of several images" in run(*args, "--force", ranks=ranks).stderr
