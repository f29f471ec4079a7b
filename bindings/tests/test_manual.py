"""The examples in the manual. A comment after a line that prints is what it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PATIENCE

INSTALLED = Path(__file__).parent.parent
RUNNERS = {"python": [sys.executable, "-W", "error", "-c"], "js": ["node", "--input-type=module", "--eval"]}


@pytest.mark.parametrize(
    ("page", "language"), [("README.md", "python"), ("README.md", "js"), ("python.md", "python"), ("node.md", "js")]
)
def test_the_examples_print_what_the_page_says(page: str, language: str, tmp_path: Path) -> None:
    code = "\n".join(re.findall(rf"^```{language}\n(.*?)^```", (INSTALLED / page).read_text(), re.DOTALL | re.MULTILINE))
    promised = re.findall(r"(?:print|console\.log)\(.* (?:#|//) (.*)", code)
    (tmp_path / "node_modules").symlink_to(INSTALLED / "node_modules")
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    printed = subprocess.check_output([*RUNNERS[language], code], cwd=tmp_path, env=environment, text=True, timeout=PATIENCE)
    assert promised and printed.splitlines() == promised
    assert (tmp_path / "Sync/notes/machines").is_dir()
