import sys


def test_it_classifies_a_photo(example, models, monkeypatch, capsys):
    photo, labels = models / "inputs/coffee.png", models / "inputs/imagenet_labels.txt"
    monkeypatch.setattr(sys, "argv", ["resnet18.py", str(photo), "--labels", str(labels), "--backend", "ref"])
    example("resnet18").main()
    probability, index, label = capsys.readouterr().out.splitlines()[0].split()
    assert (index, label) == ("967", "espresso")
    assert float(probability) > 0.9
