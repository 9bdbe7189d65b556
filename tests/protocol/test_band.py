import pytest

from protocol.codec.encoding import DEFAULT_ENCODING, PAPER_ENCODING, Encoding
from protocol.errors import InputError
from protocol.messages.control import Welcome, unpack_control
from sonomesh.presets import resolve_preset


@pytest.mark.parametrize("band_hz", [(0, 24_000), (2000, 6500), (23_870, 24_000), (150, 3000)])
def test_the_tiles_cover_the_band(band_hz):
    encoding = Encoding(band_hz=band_hz)
    low, high = encoding.frequencies_hz[[0, -1]]
    assert low == pytest.approx(band_hz[0], abs=encoding.bin_hz / 2)
    assert 0 <= band_hz[1] - high <= (encoding.tile_bins + 1) * encoding.bin_hz


def test_a_band_is_sent_only_if_it_was_given():
    assert "band_hz" not in DEFAULT_ENCODING.model_dump()
    encoding = resolve_preset("default", 300).with_band((2000, 6500)).encoding
    welcome = Welcome(encoding=encoding, epoch=0, fingerprint=1, sample=0)
    assert unpack_control(welcome.pack()).encoding.band_hz == (2000, 6500)


def test_a_preset_file_may_set_the_band(tmp_path):
    (path := tmp_path / "birds.toml").write_text("version = 1\n[encoding]\nband_hz = [2000, 9000]")
    assert resolve_preset(path).encoding.band_hz == (2000, 9000)


@pytest.mark.parametrize(
    ("encoding", "band_hz", "cause"),
    [
        (DEFAULT_ENCODING, (3000, 2000), "must rise"),
        (DEFAULT_ENCODING, (2000, 30_000), "within 0 to 24000"),
        (DEFAULT_ENCODING, (2, 8), "at least 125 Hz"),
        (PAPER_ENCODING, (2000, 6500), "leave the band out"),
    ],
)
def test_a_wrong_band_is_refused(encoding, band_hz, cause):
    with pytest.raises(InputError, match=cause):
        encoding.changed(band_hz=band_hz)
