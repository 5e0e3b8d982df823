import sys


def test_it_classifies_a_photo(example, models, monkeypatch, capsys):
    photo, labels = models / "inputs/coffee.png", models / "inputs/imagenet_labels.txt"
    monkeypatch.setattr(sys, "argv", ["resnet18.py", str(photo), "--labels", str(labels), "--backend", "ref"])
    example("resnet18").main()
    probability, index, label = capsys.readouterr().out.splitlines()[0].split()
    assert (index, label) == ("967", "espresso")
    assert float(probability) > 0.9


def test_a_label_cannot_colour_the_terminal(example, tmp_path):
    (tmp_path / "labels.txt").write_bytes(b"background\r\n" + b"tea \r\n" * 999 + b"\x1b[31mred\r\n\r\n")
    assert example("resnet18").read_labels(tmp_path / "labels.txt") == ["tea"] * 999 + [r"'\x1b[31mred'"]
