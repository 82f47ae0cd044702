"""Reading and writing video files, and tracking signs through simulated drives."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import blank_out, cut_short, noise, write_clip
from drives import NAMES, follow, mistakes, sign

from tsr.data.video import DamagedError, read_video
from tsr.data.video_writer import write_video
from tsr.errors import InputError
from tsr.inference.footage import DELAY, Drive

KINDS = [
    ("a.MP4", {"movflags": "faststart"}),
    ("a.mov", {"movflags": "frag_keyframe+empty_moov"}),
    ("a.mkv", {}),
    ("a.mkv", {"live": "1"}),
    ("a.webm", {}),
    ("a.avi", {}),
    ("a.avi", {"codec": "libx264"}),
    ("a.ts", {}),
    ("a.m2ts", {}),
]
COLOURS = np.array([[(200, 30, 30), (30, 160, 60)], [(40, 60, 200), (235, 235, 235)]], np.uint8)


def quarters(width=96, height=64):
    return COLOURS.repeat(height // 2 + 1, 0).repeat(width // 2 + 1, 1)[:height, :width]


def looks_like(pixels, colours):
    height, width = pixels.shape[:2]
    return np.abs(pixels[height // 4 :: height // 2, width // 4 :: width // 2] - colours.astype(int)).max() <= 5


def times(path):
    return [still.time for still in read_video(str(path))]


def first(path):
    return next(read_video(str(path))).pixels


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_a_damaged_file_gives_what_is_left_and_an_intact_one_no_error(tmp_path, name, options):
    path = write_clip(tmp_path / name, noise(40), sound=2.5, **options)
    assert times(path) == pytest.approx(np.arange(40) / 25)
    intact = path.read_bytes()
    for harm, least in ((cut_short, 15), (blank_out, 10 if name == "a.mov" else 25)):
        path.write_bytes(intact)
        read = []
        with pytest.raises(DamagedError, match=r"cut short|damaged"):
            read.extend(read_video(str(harm(path))))
        assert least <= len(read) < 40
        assert (np.diff([still.time for still in read]) > 0).all()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.mpg", "a.wmv"])
def test_a_cameras_own_data_at_the_end_is_no_damage(tmp_path, name):
    path = write_clip(tmp_path / name, noise(12))
    path.write_bytes(path.read_bytes() + b"\0\0\1\0GPS 48.1N 11.5E" * 40 * (name != "a.flv"))
    assert len(times(path)) == 12


def test_transport_streams_may_be_joined_and_split_but_not_lose_packets(tmp_path):
    path = write_clip(tmp_path / "a.ts", noise(33))
    intact = path.read_bytes()
    path.write_bytes(2 * intact)
    assert times(path) == pytest.approx(np.arange(66) / 25)
    path.write_bytes(intact[188 * 100 :])
    assert times(path)[0] == 0
    path.write_bytes(intact[: 188 * 100] + intact[188 * 170 :])
    with pytest.raises(DamagedError):
        times(path)


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (-90, False), (180, False), (0, True), (90, True)])
def test_a_phones_video_is_upright(tmp_path, degrees, mirrored):
    path = write_clip(tmp_path / "a.mov", [quarters()], prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    assert first(path).shape == np.rot90(quarters(), degrees // 90).shape
    assert looks_like(first(path), np.rot90(COLOURS, degrees // 90)[:, :: -1 if mirrored else 1])


def test_pixels_are_made_square(tmp_path):
    def squeeze(stream):
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    assert first(write_clip(tmp_path / "a.mp4", [quarters()], prepare=squeeze)).shape == (64, 128, 3)


@pytest.mark.parametrize(
    ("format", "matrix", "number", "range", "transfer"),
    [
        ("yuv420p", "itu601", 6, 1, 6),
        ("yuv420p", "itu709", 1, 1, 1),
        ("yuv420p", "itu709", 1, 2, 1),
        ("yuv420p", "itu601", 6, 1, 9),
        ("yuv420p10le", "bt2020", 9, 1, 18),
    ],
)
def test_colours_are_read_as_tagged(tmp_path, format, matrix, number, range, transfer):
    def tag(stream):
        stream.cctx.colorspace, stream.cctx.color_range, stream.cctx.color_trc = number, range, transfer

    convert = {"format": format, "dst_colorspace": matrix, "dst_color_range": range}
    assert looks_like(first(write_clip(tmp_path / "a.mkv", [quarters()], prepare=tag, convert=convert)), COLOURS)


def test_a_written_video_keeps_uneven_times_and_colours_at_an_odd_size(tmp_path):
    stamps = np.array([3, 3.02, 3.1, 3.9, 3.933, 4.5])
    source = write_clip(tmp_path / "a.webm", [quarters(97, 65)] * 6, times=stamps.tolist())
    stills = list(read_video(str(source)))
    with write_video(copy := tmp_path / "b.mp4", stills[0]) as writer:
        for still in stills:
            writer.add(still)
    assert times(source) == times(copy) == pytest.approx(stamps - 3)
    assert first(source).shape == (65, 97, 3) and first(copy).shape == (66, 98, 3) and looks_like(first(copy), COLOURS)
    with av.open(copy) as container:
        assert (container.streams[0].cctx.name, container.streams[0].cctx.pix_fmt) == ("h264", "yuv420p")


def test_only_the_named_file_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("other.ts"), noise(3))
    scripts = ["ffconcat version 1.0\nfile other.ts\n"]
    scripts += ["#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n", ""]
    for script in scripts:
        Path("list.mp4").write_text(script)
        with pytest.raises(InputError, match="not a video"):
            times("list.mp4")
    with pytest.raises(InputError, match="No such file"):
        times("file:other.ts")
    Path("concat:other.ts").write_bytes(write_clip(Path("five.ts"), noise(5)).read_bytes())
    assert len(times("concat:other.ts")) == 5


def test_frames_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("tsr.data.video_file.MAX_PIXELS", 6000)
    with pytest.raises(InputError, match="96×64 pixels, and the limit is 6,000"):
        times(write_clip(tmp_path / "a.mp4", noise(1)))


@pytest.mark.parametrize(("rate", "drives"), [(5, 8), (15, 3), (60, 1), pytest.param(30, 60, marks=pytest.mark.slow)])
def test_each_sign_keeps_one_track_and_gets_its_class(rate, drives):
    signs, wrong, surplus = np.abs([mistakes(seed, rate) for seed in range(drives)]).sum(0)
    assert wrong + surplus <= (0.06 if rate == 5 else 0.01) * signs


def test_a_small_sign_may_move_further_than_its_width():
    _, passed = follow((n / 10, [sign(50 + 40 * n, 100 + 17 * row, 16, 1) for row in (0, 1)]) for n in range(15))
    assert [found.frames for found in passed] == [15, 15]


@pytest.mark.parametrize("rate", [5, 60])
@pytest.mark.parametrize(("gap", "tracks"), [(0.7, 1), (2, 2)])
def test_a_track_outlasts_a_short_gap(rate, gap, tracks):
    moments = np.arange(0, 2 + gap, 1 / rate)
    _, passed = follow((t, [] if 1 < t < 1 + gap else [sign(100 + 40 * t, 100, 30, 1)]) for t in moments)
    assert len(passed) == tracks


def test_large_sightings_decide_the_class_of_all_frames():
    frames, (passed,) = follow((n / 10, [sign(100, 100, 600 / (40 - n), 2 if n < 20 else 5)]) for n in range(32))
    assert passed.class_id == 5 and (passed.start, passed.end) == (0, 3.1)
    assert {(found.class_id, found.name, found.track) for frame in frames for found in frame.signs} == {
        (5, NAMES[5], 1)
    }


def test_a_weak_sign_continues_a_track_but_starts_none():
    def seen(n):
        return [sign(100, 100, 30, 1, 0.9 if n < 3 else 0.2), sign(400, 100, 30, 1, 0.2)]

    _, (passed,) = follow((n / 10, seen(n)) for n in range(30))
    assert passed.frames == 30 and passed.score == pytest.approx(0.9)


@pytest.mark.parametrize(("length", "count"), [(1, 1), (3, 1), (100, 0)])
def test_a_glimpse_counts_only_in_a_brief_video(length, count):
    frames, passed = follow((n / 25, [sign(100, 100, 30, 1)] * (n < 2)) for n in range(length))
    assert len(frames) == length and len(passed) == len(frames[0].signs) == count


def test_frames_are_not_held_for_ever_by_a_sign_that_stays():
    moments = iter(range(1000))
    next(Drive(NAMES, 0.35).follow((n, [sign(100, 100, 30, 1)]) for n in moments))
    assert next(moments) <= DELAY + 2
