import runpy
from pathlib import Path


def test_the_example_tracks_the_bar_in_every_frame(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "frame_loop.py", run_name="__main__")
    assert "found the bar in 200 of 200 frames" in capsys.readouterr().out
