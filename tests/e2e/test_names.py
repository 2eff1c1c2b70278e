"""Names beyond ASCII, as different systems spell and store them."""

import zipfile
from unicodedata import normalize

import pytest
from harness import throng
from pictures import contents, picture, write_files

PEOPLE = ["김민준", "أحمد", "Ḥasan", "José", "がく"]


def test_composed_and_decomposed_names_are_one_class(tmp_path):
    files = {
        f"{normalize(form, name)}/{form}.jpg": picture(2 * at + (form == "NFC"))
        for at, name in enumerate(PEOPLE)
        for form in ("NFC", "NFD")
    }
    faces = write_files(tmp_path / "faces", files)
    assert len(list(faces.iterdir())) == 10
    expected = sorted((normalize("NFC", name.partition("/")[0]), image) for name, image in files.items())
    # The list spells each path in the form that the disk does not have.
    other = {name: normalize("NFD" if "NFC" in name else "NFC", name) for name in files}
    (tmp_path / "list.csv").write_text("".join(f"faces/{path},{path.partition('/')[0]}\n" for path in other.values()))
    for source in "faces", "list.csv":
        assert throng("pack", tmp_path / source, "--out", tmp_path / f"{source}.out")["classes"] == 5
        assert contents(tmp_path / f"{source}.out") == expected


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_a_zip_need_not_say_how_its_names_are_encoded(tmp_path, encoding):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):  # noqa: N802
            return self.filename.encode(encoding), self.flag_bits

    images = {name: picture(at) for at, name in enumerate(["José", "Müller", "5µm", "ana"])}
    with zipfile.ZipFile(tmp_path / "faces.zip", "w") as archive:
        for name, image in images.items():
            archive.writestr(Unflagged(f"{name}/0.jpg"), image)
    throng("pack", tmp_path / "faces.zip", "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == sorted(images.items())
