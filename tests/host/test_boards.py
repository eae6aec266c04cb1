import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pelm import InputError
from pelm_host.boards import built_in_boards, find_board, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512M", 536_870_912), ("1.5 GB", 1_500_000_000), ("64MiB", 67_108_864), (" 2g ", 2_147_483_648),
        ("100kb", 100_000), (".5Ki", 512), ("4096", 4096), ("1,000,000 bytes", 10**6), ("1TB", 10**12),
    ],
)  # fmt: skip
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text, "--ram") == size


@pytest.mark.parametrize("text", ["0", "0.1", "-1G", "", "M", "lots", "1,5G", "nan", "inf", "1e999", "9999999P", "٣M"])
def test_a_bad_size_names_its_flag(text):
    with pytest.raises(InputError, match="--flash"):
        parse_size(text, "--flash")


@given(st.integers(1, 2**59))
def test_a_printed_size_can_be_typed_back(size):
    assert parse_size(format_size(size), "--ram") == pytest.approx(size, rel=0.006)


def test_built_in_boards_hold_their_makers_figures():
    facts = {b.name: (b.ram_bytes >> 20, b.cores, b.system().uart) for b in built_in_boards()}
    assert facts == {
        "pi-zero-2w": (512, 4, "/dev/serial0"),
        "pi-3b+": (1024, 4, "/dev/serial0"),
        "pi-4": (1024, 4, "/dev/serial0"),
        "pi-5": (4096, 4, "/dev/ttyAMA0"),
        "jetson-nano": (4096, 4, "/dev/ttyTHS1"),
        "jetson-orin-nano": (4096, 6, "/dev/ttyTHS1"),
    }
    assert find_board("pi-4").system("Bookworm").python == (3, 11)
    with pytest.raises(InputError, match="--os must be trixie or bookworm"):
        find_board("pi-4").system("jetpack6")


@pytest.mark.parametrize(
    ("typed", "name"),
    [("pi4", "pi-4"), ("Raspberry Pi 3B+", "pi-3b+"), ("zero2w", "pi-zero-2w"), ("orin_nano", "jetson-orin-nano")],
)
def test_names_are_forgiving(typed, name):
    assert find_board(typed).name == name


@pytest.mark.parametrize("typed", ["pi", "pi2", "pi-zero-w", "pi400", "orin", ""])
def test_a_near_name_is_not_taken_for_another_board(typed):
    with pytest.raises(InputError, match="--board must be pi-zero-2w"):
        find_board(typed)


def test_a_users_own_board(tmp_path):
    (tmp_path / "big.json").write_text(json.dumps({"like": "pi4", "ram": "8G"}))
    (tmp_path / "bare.json").write_text(json.dumps({"ram": 2**28}))
    big, bare = find_board(str(tmp_path / "big.json")), find_board(str(tmp_path / "bare.json"))
    assert (big.title, big.ram_bytes, big.cpu) == ("big", 2**33, "cortex-a72")
    assert (bare.ram_reserve_bytes, bare.flash_bytes, bare.systems) == (2**26, None, ())


def test_a_profile_as_a_program_writes_it(tmp_path):
    written = {"like": "pi4", "title": None, "cores": 2.0, "ram": 2.0**31, "flash": None, "family": None}
    (tmp_path / "mine.json").write_text(json.dumps(written))
    board = find_board(str(tmp_path / "mine.json"))
    assert (board.title, board.cores, board.ram_bytes) == ("mine", 2, 2**31) and type(board.cores) is int
    assert (board.family, board.flash_bytes) == ("raspberry-pi", 16 * 10**9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON"), ("[]", "object"), ("{}", "`ram`"), ('{"ram": "1G", "rom": 1}', "'rom'"),
        ('{"like": "c64"}', "`like`"), ('{"ram": "1G", "cores": 2.5}', "`cores`"),
        ('{"ram": "1G", "cores": 0}', "`cores`"),
        ('{"ram": "1G", "systems": [{"name": "x", "python": 3.1}]}', "`systems`"),
    ],
)  # fmt: skip
def test_a_bad_board_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "board.json").write_text(text)
    with pytest.raises(InputError, match=f"--board file.*{cause}"):
        find_board(str(tmp_path / "board.json"))
