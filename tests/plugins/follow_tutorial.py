"""Does what docs/backend-tutorial.md says, in the current folder and with the programs on PATH.

A Python block starts with "# Save as FILE" or "# Append to FILE". A console block's output must appear in
order, where "..." stands for anything. A command must succeed, unless its output shows FAILED.
"""

import os
import re
import subprocess
from pathlib import Path

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "backend-tutorial.md"


def save(block):
    instruction, _, code = block.partition("\n")
    verb, name = re.fullmatch(r"# (Save as|Append to) (\S+)", instruction).groups()
    before = Path(name).read_text() + "\n\n" if verb == "Append to" else ""
    Path(name).write_text(before + code)


def run(command, shown):
    print(f"$ {command}", flush=True)
    if command.startswith("cd "):
        os.chdir(command.removeprefix("cd "))
        return
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == any(line.startswith("FAILED") for line in shown), output
    lines = iter(done.stdout.splitlines())
    for wanted in shown:
        pattern = ".*".join(map(re.escape, wanted.split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), f"no line {wanted!r} in:\n{output}"


def main():
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, block in blocks:
        if language == "python":
            save(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            run(command, shown)


if __name__ == "__main__":
    main()
